MATCH (a:Entity) WITH a ORDER BY a.id DESC LIMIT 2 RETURN sum(size(a.label)), min(a.id)
MATCH (a:Entity) WITH a ORDER BY a.id DESC SKIP 2 LIMIT $top RETURN collect(a.id)
MATCH (a:Entity) WITH a ORDER BY a.id DESC RETURN collect(a.id) AS ids
MATCH (a:Entity) WITH a ORDER BY a.id DESC SKIP 20 RETURN max(a.id)
MATCH (a:Entity) WITH a ORDER BY a.id DESC LIMIT 6 WHERE a.id < 'e21' RETURN min(a.id), count(*)
MATCH (a:Entity) WITH a.id AS id ORDER BY id DESC LIMIT 3 WITH id WITH min(id) AS least RETURN least
MATCH (a:Entity) WITH a ORDER BY a.id DESC LIMIT 8 WITH a ORDER BY a.label LIMIT 2 RETURN collect(a.id)
MATCH (a:Entity) WITH a ORDER BY a.id DESC LIMIT 4 MATCH (a)-[:is_a*]->(b) RETURN count(*), count(DISTINCT b)
MATCH (a:Entity) WITH DISTINCT a.label AS label ORDER BY label DESC LIMIT 2 RETURN count(*), min(label)
MATCH ()-[p:PREDICTED {model: 'bf2'}]->() WITH p ORDER BY p.score LIMIT 5 RETURN avg(p.score), sum(p.rank)
MATCH (a)-[p:PREDICTED]->(b) WITH a, b, p ORDER BY p.score DESC, b.id RETURN a.id, collect(b.id)[..2] AS best
MATCH (a)<-[:is_a]-(b) WITH a, count(b) AS n ORDER BY n DESC, a.id LIMIT 3 RETURN sum(n), collect(a.id)
UNWIND [3, 1, 2] AS n WITH n ORDER BY n DESC LIMIT 2 RETURN sum(n)
MATCH (n:Entity) RETURN count(n)
MATCH ()-[r]->() RETURN count(r)
MATCH ()-[r:is_a]->() RETURN count(*)
MATCH (a:Entity)-[r:PREDICTED]->(:Entity) RETURN count(DISTINCT a), count(r), count(r.curator)
MATCH ()-[r:is_a|PREDICTED|near]->() RETURN type(r), count(*) ORDER BY count(*) DESC
MATCH ()-[r]->() RETURN DISTINCT r.relation ORDER BY r.relation DESC
MATCH ()-[r:absent]->() RETURN count(*), sum(r.rank), collect(r.axiom), max(r.weight)
MATCH ()-[r:IS_A]->() RETURN r
MATCH (a:Entity) OPTIONAL MATCH (a)-[r:part_of]->(b) RETURN a.id, r, b, type(r), 'Entity' IN labels(b)
MATCH (a:Entity) OPTIONAL MATCH (a)<-[:is_a]-(b) WHERE b.id > 'e15' RETURN a.id, count(b), size(collect(b.id))
MATCH (a:Entity) OPTIONAL MATCH (a)-[:near]->(b) OPTIONAL MATCH (b)-[:is_a]->(c) RETURN a.id, b.id, c.id
MATCH (a:Entity) OPTIONAL MATCH (a)-[:near]->(b) WITH a, b WHERE b IS NULL RETURN count(a)
MATCH (a:Entity) OPTIONAL MATCH (a)-[:near]->(b) RETURN b.id AS id, a.id ORDER BY id DESC, a.id
MATCH (a:Entity) OPTIONAL MATCH (a)-[:is_a*2..3]->(b) RETURN a.id, count(b)
OPTIONAL MATCH (a:Entity {id: 'nobody'}) RETURN a, a.id
MATCH (a {id: 'e20'})-[:is_a*]->(b) RETURN b.id
MATCH (a {id: 'e00'})<-[:is_a*2]-(b) RETURN b.id
MATCH (a {id: 'e20'})-[:is_a|part_of*0..2]->(b) RETURN b.id
MATCH path = (a {id: 'e01'})-[:near*]->(b) RETURN length(path), [n IN nodes(path) | n.id]
MATCH path = (a {id: 'e01'})-[:near*..3]-(b) RETURN [n IN nodes(path) | n.id] AS ids
MATCH path = (a {id: 'e01'})<-[:is_a*1..2]-(b) RETURN path
MATCH path = (b)-[:is_a*1..3]->(a {id: 'e01'}) RETURN [n IN nodes(path) | n.id] AS ids
MATCH (a {id: 'e20'})-[steps:is_a*1..2]->(b) RETURN steps
MATCH (a)-[:near*]->(a) RETURN a.id
MATCH (a {id: 'e12'})-[*1..2]->(b) RETURN b.id, count(*)
MATCH (a {id: 'e12'})-[:PREDICTED*1..2 {model: 'bf2'}]->(b) RETURN b.id
MATCH path = (a {id: 'e20'})-[:is_a*]->(b) WHERE all(r IN relationships(path) WHERE r.weight < 2) RETURN b.id
MATCH (a {id: 'e13'})-[:is_a*]->(c)<-[:is_a*]-(b {id: 'e16'}) RETURN c.id
MATCH (a {id: 'e13'})-[:is_a]->(c)<-[:is_a*0..]-(b) RETURN b.id
MATCH (a {id: 'e21'}), (b {id: 'e10'}) MATCH p = shortestPath((a)-[:is_a*]-(b)) RETURN length(p)
MATCH (a)-[:is_a]->(parent)<-[:is_a]-(b) RETURN a.id, count(b)
MATCH (a)-[:is_a]->(parent) MATCH (parent)<-[:is_a]-(b) RETURN a.id, count(b)
MATCH (a)-[:is_a]->(b), (a)-[:is_a]->(c) RETURN a.id, b.id, c.id
MATCH (a {id: 'e02'})--(b)--(c) RETURN count(*)
MATCH (a {id: 'e02'})<--(b) RETURN *
MATCH (a)-[:near]-(b) RETURN DISTINCT a.id, b.id
MATCH (a)-[:part_of]->(b)<-[:part_of]-(c)-[:is_a]->(d) RETURN a.id, b.id, c.id, d.id
MATCH (a)-[:is_a]-(b)-[:is_a]->(c) WHERE a.id > 'e15' RETURN a.id, b.id, c.id
MATCH (a)-[:is_a]->(b) RETURN b.id AS a, count(a) AS count ORDER BY count DESC, toUpper(a)
MATCH (a)-[:near]->(b)-[:near]->(c)-[:near]->(a) RETURN a.id, b.id, c.id
MATCH (a:Entity) WHERE (a)-[:part_of]->() OR NOT (a)<-[:is_a]-(:Entity) RETURN a.id
MATCH (a)-[:PREDICTED]->(b) WHERE NOT (a)-[:is_a*]->(b) RETURN a.id, b.id
MATCH (a:Entity) WHERE EXISTS { (a)-[p:PREDICTED]->() WHERE p.rank < 5 } RETURN a.id
MATCH (a:Entity) RETURN a.id, COUNT { MATCH (a)<-[:is_a]-() } AS children, exists((a)-[:near]->()) AS near
MATCH (a:Entity) WHERE a.id IN $ids OR a.id IN $none OR a.id = $map.id RETURN a.id
UNWIND $ids AS id MATCH (a:Entity {id: id})-[:is_a]->(b) RETURN id, b.id
MATCH ()-[r:is_a]->() UNWIND r.sources AS source RETURN source, count(*), sum(r.weight)
MATCH ()-[r:is_a]->() WHERE 'more' IN r.sources RETURN r.sources[0], r.sources[-1], r.sources[2], r.score
MATCH ()-[r:near]->() RETURN startNode(r).id AS head, endNode(r).id AS tail
MATCH ()-[p:PREDICTED]->() WHERE p.probability > $cut RETURN CASE WHEN p.rank < 3 THEN 'top' ELSE 'rest' END AS group, count(*)
MATCH (a)-[:near]->() RETURN a.id AS id UNION MATCH (a)-[:part_of]->() RETURN a.id AS id
MATCH (a)-[:near]->() RETURN a.id AS id UNION ALL MATCH (a)-[:near]->() RETURN a.id AS id
MATCH (a:Entity) WHERE a.label STARTS WITH 'term 1' AND NOT a.label ENDS WITH '1' AND a.id =~ 'e1[0-4]' RETURN a.id
MATCH (a:Entity {id: "e03"}) RETURN {id: a.id, names: a.synonyms} AS map, coalesce(a.description, '-'), head(a.types)
MATCH (a:Entity), (b:Entity) WHERE a.id < b.id AND b.id < 'e03' RETURN a.id + '/' + b.id AS `the pair`
RETURN [1, 2, 3][0], [1, 2, 3][5], [1, 2, 3][-5], [1, 2, 3][1..], [1, 2, 3][..-1], [1, 2, 3][..0], [1, 2, 3][-2..9]
RETURN [n IN range(1, 6) WHERE n % 2 = 0 | n * n], last([1, 2]), reverse([1, 2]), size([1] + [2])
RETURN substring('hello', 1), substring('hello', 1, 2), toUpper('é'), trim(' a '), replace('aba', 'a', 'c'), 'a\tb\u00e9'
RETURN 7 / 2, -7 / 2, 7 % 3, 2 ^ 3, 7 / 2.0, round(2.5), toInteger(-2.7), toInteger('12'), toFloat(1), toString(3), log(1)
MATCH (a:Entity) OPTIONAL MATCH (a)-[r:near]->(b) WITH a, collect(b) AS bs, collect(r) AS rs RETURN a.id, size(bs), rs
MATCH (a {id: 'e20'})-[:is_a]->(b) WITH a, collect({id: b.id}) AS parents RETURN size(parents), a.synonyms
UNWIND [1, 2, 3] AS n WITH *, -n AS m RETURN * ORDER BY m
UNWIND [1, 2, 3] AS n WITH -n AS n ORDER BY n LIMIT 1 RETURN n
UNWIND [1, 2, 3] AS n WITH -n AS n WHERE n < -1 RETURN -n AS n ORDER BY n DESC
MATCH (a)-[:is_a]->(b) WITH b AS a, count(a) AS n ORDER BY n DESC, a.id LIMIT 3 RETURN a.id, n
MATCH (a)-[:is_a]->(b) RETURN b.id AS id, size(collect(a.id)) = 0 AS empty, sum(size(a.label)) AS total ORDER BY total DESC, id
MATCH (a)-[:is_a]->(b) RETURN DISTINCT b.label AS b, 1 AS one ORDER BY b DESC
OPTIONAL MATCH (p:Entity {id:'no'}) MATCH (a {id:'e01'}) RETURN p:Entity, NOT p:Entity, p{.id}, COLLECT {MATCH (p)-->(q) RETURN q.id}, EXISTS {(a)-->(p)}, COUNT {(a)-->(p)}, COUNT {MATCH (a)-->(x)-->(p)}
OPTIONAL MATCH (p:Entity {id:'no'}) MATCH (p:Entity) RETURN count(*)
OPTIONAL MATCH (p:Entity {id:'no'}) MATCH (p)-[:is_a*0..]->(q) RETURN count(*)
OPTIONAL MATCH (p:Entity {id:'no'}) MATCH (q)-[:is_a*0..]->(p) RETURN count(*)
OPTIONAL MATCH (p:Entity {id:'no'}) MATCH (a {id:'e01'}) MATCH s=shortestPath((a)-[*]-(p)) RETURN count(*)
OPTIONAL MATCH (p:Entity {id:'no'}) MATCH (a {id:'e01'})-[:is_a]->+(p) RETURN count(*)
MATCH (a:Entity) OPTIONAL MATCH (a)-[:part_of]->(p) CALL (a,p) { MATCH (a)-[:is_a*]->(p) RETURN count(*) AS n } CALL { WITH a,p MATCH (a)-[:is_a*]->(p) RETURN count(*) AS m } RETURN a.id, n, m, COUNT {MATCH (a)-[:is_a*]->(p)}
MATCH (a:Entity) OPTIONAL MATCH (a)-[:part_of]->(p) OPTIONAL MATCH (s)-[:is_a]->(p) OPTIONAL MATCH (a)-[r:is_a]->(x)-[:is_a]->(p) RETURN a.id, p.id, s.id, x.id
MATCH (a:Entity) OPTIONAL MATCH (a)-[:part_of]->(p) OPTIONAL MATCH (p)<-[:is_a*]-(s) OPTIONAL MATCH q=shortestPath((a)-[:is_a*]-(p)) RETURN a.id, p.id, s.id, length(q)
MATCH (a:Entity) OPTIONAL MATCH (a)-[:part_of]->(p) WITH * WHERE NOT (a)-[:is_a]->(p) OR (p)-->() RETURN a.id, p.id
MATCH (a:Entity) WHERE NOT (a)-[:is_a]->({id:'e00'}) AND NOT (a)<-[:is_a*2]-(:Entity {label:'term 13'}) AND (a)-[:PREDICTED {model:'bf2'}]->()-[:is_a]->() RETURN a.id
MATCH (a:Entity) WITH a AS limit, a.id AS end, 1 AS match, 2 AS set WHERE limit.id STARTS WITH 'e0' RETURN end, match + set AS order, limit.label AS call ORDER BY order, end LIMIT 3
MATCH (a:Entity) OPTIONAL MATCH (a)-[:part_of]->(p) RETURN p.id, COUNT {(p)<-[:is_a]-()} AS n, count(*) ORDER BY n, p.id
MATCH (a {id: 'e01'}) WHERE CASE WHEN (a)-->() THEN false ELSE true END OR coalesce(false, exists((a)-->())) RETURN count(*)
OPTIONAL MATCH (p:Entity {id: 'no'}) MATCH (a {id: 'e01'}) RETURN [(a)-->(p) | 1], exists((a)-->(p)), CASE WHEN NOT (a)-->(p) THEN 1 END
OPTIONAL MATCH ()-[r:absent]->() MATCH (a)-[r]->() RETURN count(*)
MATCH (a:Entity)-[:near]->(b:Entity) UNWIND ['e04'] AS id MATCH (c:Entity {id: id}) RETURN count(*)
