"""A seeded generator of read queries over the graph of `stores.differential.populate_store`.

Each query has one correct result: SKIP and LIMIT follow a total order, lists of unspecified order are not
returned, and `shortestPath` is used only for its length.
"""

import random
import re

NODE, RELATIONSHIP, PATH = "node", "relationship", "path"
INTEGER, FLOAT, STRING, BOOLEAN = "integer", "float", "string", "boolean"
STRINGS, NODES = "strings", "nodes"
SCALARS = (INTEGER, FLOAT, STRING, BOOLEAN)

_TYPES = [":is_a", ":is_a", ":is_a", ":part_of", ":near", ":PREDICTED", ":is_a|part_of", ":near|absent"]
_ONE_HOP_TYPES = [*_TYPES, "", "", ":appears_in_sentence_with", ":!is_a"]
_ARROWS = ["-[{}]->", "-[{}]->", "<-[{}]-", "-[{}]-"]
_LENGTHS = ["*1..2", "*0..2", "*2", "*..2", "*0..1"]
_IDS = ["'e01'", "'e02'", "'e04'", "'e13'", "'e20'"]

# In a template, `<kind>` is a random expression of that kind. `<pattern>` starts at a node in scope.
_LEAVES = {
    INTEGER: ["0", "1", "2", "-3", "$top", "size(<node>.label)", "<relationship>.rank", "length(<path>)"],
    FLOAT: ["0.5", "2.0", "<relationship>.weight", "<relationship>.score", "<relationship>.probability"],
    STRING: [
        *("'e13'", "'term 1'", "'1'", "<node>.id", "<node>.id", "<node>.label", "<node>.description"),
        *("type(<relationship>)", "<relationship>.relation", "<relationship>.status"),
    ],
    BOOLEAN: [
        *("true", "<node>.obsolete", "<node> IS NULL", "<node> = <node>", "<node> <> <node>"),
        *("<node>.id > 'e15'", "<node>.id IN $ids", "<node>.id = 'e04'", "<node>.description IS NOT NULL"),
        *("<relationship> IS NOT NULL", "<relationship>:is_a", "<node>:Entity", "<node> IN <nodes>"),
        *("<relationship>.weight > 1", "<node>.id < <node>.id", "<node>.label = 'term 4'"),
    ],
    STRINGS: [
        *("$ids", "$none", "['e01', 'e04', null]", "<node>.synonyms", "<relationship>.sources"),
        *("[x IN nodes(<path>) | x.id]", "[x IN relationships(<path>) | type(x)]"),
    ],
}
_TEMPLATES = {
    INTEGER: [
        *("(<integer> + <integer>)", "(<integer> * <integer>)", "(<integer> / 2)", "(<integer> % 3)"),
        *("abs(<integer>)", "size(<strings>)", "size(<string>)", "size(<nodes>)", "toInteger(<float>)"),
        *("COUNT { <pattern> }", "size([<pattern> | 1])", "coalesce(<integer>, -1)", "toInteger(<string>)"),
        *("reduce(t = 0, x IN <strings> | t + size(x))", "CASE WHEN <boolean> THEN <integer> ELSE 7 END"),
        "COUNT { MATCH <pattern> WHERE <boolean> }",
    ],
    FLOAT: ["(<float> + <integer>)", "(<float> * <float>)", "round(<float>, 1)", "toFloat(<integer>)"],
    STRING: [
        *("(<string> + <string>)", "toUpper(<string>)", "substring(<string>, 1, 2)", "left(<string>, 2)"),
        *("replace(<string>, '1', 'é')", "toString(<integer>)", "coalesce(<string>, <string>)"),
        *("head(<strings>)", "last(<strings>)", "(<strings>)[1]", "(<strings>)[-1]", "reverse(<string>)"),
        *("startNode(<relationship>).id", "endNode(<relationship>).label", "last(nodes(<path>)).id"),
        *("CASE <string> WHEN 'e01' THEN 'one' WHEN <string> THEN 'same' END", "<node>['label']"),
    ],
    BOOLEAN: [
        *("(<boolean> AND <boolean>)", "(<boolean> OR <boolean>)", "(<boolean> XOR <boolean>)"),
        *("NOT <boolean>", "<string> = <string>", "<string> <> <string>", "<string> <= <string>"),
        *("<integer> < <integer>", "<integer> = <float>", "<float> >= <float>", "<string> IN <strings>"),
        *("<string> CONTAINS <string>", "<string> STARTS WITH 'e1'", "<string> =~ '.*[12]'"),
        *("<string> IS NULL", "isEmpty(<strings>)", "<strings> = <strings>", "1 < <integer> <= 6"),
        *("any(x IN <strings> WHERE x > <string>)", "all(x IN <strings> WHERE x <> <string>)"),
        *("none(x IN <nodes> WHERE x.id = <string>)", "single(x IN <strings> WHERE x < 'e04')"),
        *("EXISTS { <pattern> }", "NOT EXISTS { <pattern> }", "EXISTS { MATCH <pattern> WHERE <boolean> }"),
        *("exists(<pattern>)", "CASE WHEN <pattern> THEN <boolean> ELSE false END"),
        *("coalesce(<boolean>, false)", "any(x IN <nodes> WHERE (x)-[:part_of]->())"),
    ],
    STRINGS: [
        *("[<string>, <string>]", "(<strings> + <strings>)", "tail(<strings>)", "(<strings>)[..2]"),
        *(
            "[x IN <strings> WHERE x <> <string> | toUpper(x)]",
            "split(<string>, ' ')",
            "reverse(<strings> + ['e02'])",
        ),
    ],
}
_AGGREGATES = {
    INTEGER: [
        *("count(*)", "count(*)", "count(<node>)", "count(DISTINCT <node>)", "count(<relationship>)"),
        *("count(DISTINCT <relationship>)", "count(DISTINCT <string>)", "sum(<integer>)", "max(<integer>)"),
        *("size(collect(<string>))", "size(collect(DISTINCT <node>))", "count(*) * 2 + count(<string>)"),
    ],
    STRING: ["min(<string>)", "max(<string>)", "CASE WHEN count(*) > 2 THEN 'many' ELSE min(<string>) END"],
    NODES: ["collect(<node>)", "collect(DISTINCT <node>)"],
}
_FINAL_AGGREGATES = ["avg(<integer>)", "sum(<float>)", "percentileCont(<float>, 0.5)"]
"""Their rounding errors depend on the row order, so nothing may be computed from them or sorted by them."""


def generate_query(seed: int) -> str:
    """Return the query for `seed`."""
    return _QueryGenerator(random.Random(seed)).generate_statement()


class _QueryGenerator:
    def __init__(self, rng):
        self.rng = rng
        self.scope = {}
        """The kind of each variable."""
        self.variable_count = 0

    def generate_statement(self):
        if self.rng.random() < 0.06:
            return self.rng.choice([" UNION ", " UNION ALL "]).join(self.generate_branch() for _ in range(2))
        clauses = [self.generate_match("MATCH", self.rng.choice([1, 1, 1, 1, 1, 2, 2, 3, 0, 0]))]
        generators = [
            lambda: self.generate_match("MATCH", 1),
            lambda: self.generate_match("OPTIONAL MATCH", self.rng.choice([1, 1, 2])),
            lambda: self.generate_match("OPTIONAL MATCH", 1),
            *[lambda: self.generate_projection("WITH")] * 3,
            self.generate_unwind,
            self.generate_subquery,
            self.generate_shortest_path,
        ]
        clauses += [self.rng.choice(generators)() for _ in range(self.rng.choice([0, 1, 1, 1, 2, 2, 3]))]
        return " ".join([*clauses, self.generate_projection("RETURN")])

    def generate_branch(self):
        self.scope = {}
        return self.generate_match("MATCH", 1) + self.expand_template(" RETURN <string> AS value")

    def declare_variable(self, kind):
        self.variable_count += 1
        name = f"{kind[0]}{self.variable_count}"
        self.scope[name] = kind
        return name

    def list_variables(self, *kinds):
        return [name for name, kind in self.scope.items() if kind in kinds]

    def generate_node(self, reuse_probability):
        if (nodes := self.list_variables(NODE)) and self.rng.random() < reuse_probability:
            return f"({self.rng.choice(nodes)})"
        properties = f" {{id: {self.rng.choice(_IDS)}}}" if self.rng.random() < 0.06 else ""
        name = self.declare_variable(NODE) if not nodes or self.rng.random() < 0.85 else ""
        return f"({name}{self.rng.choice(['', ':Entity', ':Entity']) if nodes else ':Entity'}{properties})"

    def generate_relationship(self, can_declare):
        arrow, sample = self.rng.choice(_ARROWS), self.rng.random()
        if sample < 0.08 and arrow != "-[{}]-":
            return arrow.format(self.rng.choice([":is_a*", ":near*", ":is_a*0..", ":part_of*"]))
        if sample < 0.25:
            return arrow.format(self.rng.choice(_TYPES) + self.rng.choice(_LENGTHS))
        name = self.declare_variable(RELATIONSHIP) if can_declare and self.rng.random() < 0.4 else ""
        properties = " {weight: 1.0}" if self.rng.random() < 0.05 else ""
        return arrow.format(name + self.rng.choice(_ONE_HOP_TYPES) + properties)

    def generate_match(self, keyword, hop_count):
        pattern, is_one_path = self.generate_node(1), True
        for index in range(hop_count):
            if index and self.rng.random() < 0.3:
                pattern, is_one_path = f"{pattern}, {self.generate_node(1)}", False
            pattern += self.generate_relationship(True) + self.generate_node(
                0.3 if keyword != "MATCH" else 0.05
            )
        if is_one_path and self.rng.random() < 0.15:
            pattern = f"{self.declare_variable(PATH)} = {pattern}"
        return f"{keyword} {pattern}{self.generate_where(0.3)}"

    def generate_where(self, probability):
        if self.rng.random() > probability:
            return ""
        templates = ["<boolean>", "NOT (<boolean>)", "<boolean> OR <boolean>"] * 2
        templates += ["<pattern>", "NOT <pattern>", "<boolean> OR NOT <pattern>"]
        return " WHERE " + self.choose_template(templates, 2)

    def generate_unwind(self):
        if (lists := self.list_variables(NODES)) and self.rng.random() < 0.7:
            return f"UNWIND {self.rng.choice(lists)} AS {self.declare_variable(NODE)}"
        clause = self.expand_template("UNWIND <strings> + ['e04'] AS ") + (
            name := self.declare_variable(STRING)
        )
        if self.rng.random() < 0.4:
            keyword = self.rng.choice(["MATCH", "OPTIONAL MATCH"])
            clause += f" {keyword} ({self.declare_variable(NODE)}:Entity {{id: {name}}})"
        return clause

    def generate_subquery(self):
        if not (nodes := self.list_variables(NODE)):
            return self.generate_unwind()
        name, outer_scope = self.rng.choice(nodes), self.scope
        self.scope = {name: NODE}
        start = self.rng.choice([f"CALL ({name}) {{", f"CALL {{ WITH {name}"])
        match = self.generate_match("MATCH", 1)
        kind = self.rng.choice([INTEGER, STRING])
        value = self.choose_template([*_AGGREGATES[kind], f"<{kind}>"], 1)
        self.scope = outer_scope
        return f"{start} {match} RETURN {value} AS {self.declare_variable(kind)} }}"

    def generate_shortest_path(self):
        if not (nodes := self.list_variables(NODE)):
            return self.generate_unwind()
        start, end = self.rng.choice(nodes), self.declare_variable(NODE)
        function = self.rng.choice(["shortestPath", "allShortestPaths"])
        relationship = self.rng.choice(_ARROWS).format(
            self.rng.choice(_TYPES) + self.rng.choice(["*", "*..3"])
        )
        variables = ", ".join(self.scope)
        return (
            f"MATCH ({end}:Entity {{id: {self.rng.choice(_IDS)}}}) WHERE {start} <> {end} WITH {variables} "
            f"{self.rng.choice(['', 'OPTIONAL '])}MATCH s = {function}(({start}){relationship}({end})) "
            f"WITH {variables}, length(s) AS {self.declare_variable(INTEGER)}"
        )

    def generate_projection(self, keyword):
        """Return a WITH or RETURN clause, and replace the scope by its columns."""
        rng, is_final = self.rng, keyword == "RETURN"
        names = [name for name, kind in self.scope.items() if not (is_final and kind == NODES)]
        has_aggregate = rng.random() < 0.45
        selected = rng.sample(names, min(len(names), rng.randint(0, 1) if is_final else rng.randint(1, 3)))
        # Neo4j compares lists in order, and the order of `collect` is unspecified.
        items = [(name, self.scope[name]) for name in selected if self.scope[name] != NODES]
        for _ in range(rng.randint(0 if items or has_aggregate else 1, 2 if is_final else 1)):
            kind = rng.choice([*SCALARS, STRING, INTEGER, STRINGS])
            items.append((self.generate_expression(kind, 2), kind))
        for _ in range(rng.randint(1, 2) if has_aggregate else 0):
            kind = rng.choice([INTEGER, INTEGER, INTEGER, STRING, INTEGER if is_final else NODES])
            kind = INTEGER if kind == NODES and not self.list_variables(NODE) else kind
            items.append((self.choose_template(_AGGREGATES[kind], 1), kind))
        if is_final and has_aggregate and rng.random() < 0.2:
            items.append((self.choose_template(_FINAL_AGGREGATES, 1), None))
        old_scope, self.scope, columns = self.scope, {}, []
        for expression, kind in items:
            if expression in old_scope and expression not in self.scope:
                self.scope[expression] = kind
                columns.append(expression)
            else:
                columns.append(f"{expression} AS {self.declare_variable(kind or 'final')}")
        clause = f"{keyword} {'DISTINCT ' if rng.random() < 0.2 else ''}{', '.join(columns)}"
        if len(self.list_variables(NODE, *SCALARS)) == len(self.scope) and rng.random() < 0.4:
            keys = [name + (".id" if kind == NODE else "") for name, kind in self.scope.items()]
            rng.shuffle(keys)
            clause += " ORDER BY " + ", ".join(key + rng.choice(["", " DESC"]) for key in keys)
            clause += rng.choice(["", " LIMIT 5", " LIMIT $top", " SKIP 2 LIMIT 6", " SKIP 1"])
        return clause if is_final else clause + self.generate_where(0.25)

    def generate_expression(self, kind, depth):
        variables = self.list_variables(kind)
        if variables and (kind not in _LEAVES or self.rng.random() < 0.4):
            return self.rng.choice(variables)
        is_leaf = depth <= 0 or self.rng.random() < 0.5
        expression = self.choose_template((_LEAVES if is_leaf else _TEMPLATES)[kind], depth - 1)
        return f"({expression})" if kind == BOOLEAN and depth < 2 else expression

    def choose_template(self, templates, depth):
        """Expand a random one of the `templates` that the variables in scope can fill."""
        missing = [f"<{kind}>" for kind in (NODE, NODES, RELATIONSHIP, PATH) if not self.list_variables(kind)]
        missing += ["<pattern>"] * ("<node>" in missing)
        candidates = [template for template in templates if not any(kind in template for kind in missing)]
        return self.expand_template(self.rng.choice(candidates), depth)

    def expand_template(self, template, depth=1):
        def expand_placeholder(match):
            if match[1] != "pattern":
                return self.generate_expression(match[1], depth)
            nodes = self.list_variables(NODE)
            end = self.rng.choice(["", "", ":Entity", f"{{id: {_IDS[0]}}}", self.rng.choice(nodes)])
            return f"({self.rng.choice(nodes)}){self.generate_relationship(False)}({end})"

        return re.sub(r"<([a-z]+)>", expand_placeholder, template)
