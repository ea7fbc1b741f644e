"""The review session behind the review page: the candidate queue, term lookup and decision history."""
