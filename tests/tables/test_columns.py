"""The options `columns`, `relation`, `where`, `header` and `dry_run`, and the inference of column roles."""

import polars as pl
import pytest
from typer.testing import CliRunner

import kgbf2
from helpers import get_entity, get_fact_triples
from kgbf2.cli import app
from kgbf2.errors import InputError, UsageError
from kgbf2.reading.input import InputFile
from kgbf2.reading.registry import detect_loader
from tables.support import parse_triples, read_facts

TRIALS = (
    "drug,disease,effect,phase,active\nzorb,fin rot,treats,3,1\nquel,flu,causes,1,1\nmex,flu,treats,2,0\n"
)


def write_rows(write_file, rows):
    return write_file("table.csv", rows.replace(" / ", "\n") + "\n")


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("Paris,capital,France / Alice,age,30", "Paris capital France; Alice age 30"),
        ("al,age,30 / bo,age,25 / cy,height,1.8", "al age 30; bo age 25; cy height 1.8"),
        (
            "北京,首都,中国 / 上海,位于,中国 / 东京,首都,日本",
            "北京 首都 中国; 上海 位于 中国; 东京 首都 日本",
        ),
        ("Q1,P31,Q5 / Q1,P21,Q6 / Q1,P26,Q2 / Q1,P19,Q9", "Q1 P31 Q5; Q1 P21 Q6; Q1 P26 Q2; Q1 P19 Q9"),
        ("drug,treats,disease / gene,encodes,protein", "drug treats disease; gene encodes protein"),
        ("gene1,binds,gene2 / gene2,binds,gene3", "gene1 binds gene2; gene2 binds gene3"),
        ("Medication,Action,Condition / zorb,treats,flu", "zorb treats flu"),
        ("Entity 1,Relation,Entity 2 / Entity 3,likes,b", "'Entity 3' likes b"),
        ("from,to,subject,type / al,bo,hello,mails", "al mails bo"),
        ("subject,predicate,object,source / a,treats,b,CTD", "a treats b"),
        ("source,target,mechanism / a,b,inhibits", "a inhibits b"),
        ("head,relation,tail,count / 1,r,2,5 / Total,,2,5", "1 r 2"),
        ("head,relation,tail / -,-,- / a,r,b", "a r b"),
        ("head,relation,tail,weight / (id),,(id),mg/L / a,r,b,2 / b,r,c,3", "a r b; b r c"),
        ("subject,predicate,object,score / string,string,string,float / a,r,b,0.5", "a r b"),
        ("child,parent / int,number / float,number", "int is_a number; float is_a number"),
        ("child,parent / c,m / x,y", "c is_a m; x is_a y"),
        ("Display Relation,X Index,X Id,Y Index,Y Id / ppi,0,7,1,8", "0 ppi 1"),
        ("alga,isa,entity / fern,isa,plant", "alga isa entity; fern isa plant"),
        ("love,is_a,relation / a,part_of,b", "love is_a relation; a part_of b"),
        ("parent,child / tree,oak", "oak is_a tree"),
        (",0,1,2 / 0,a,likes,b / 1,b,likes,c", "a likes b; b likes c"),
        ("head,relation,tail / 1,a,r,b / 2,b,r,c / 3,c,r,d", "a r b; b r c; c r d"),
        ("source,relation,target,active / a,r,b,1 / a,r,c,0", "a r b"),
        (
            "source_name,source_label,type,target_name / Ada,Person,SAW,Up / Bo,Person,SAW,Up",
            "Ada SAW Up; Bo SAW Up",
        ),
    ],
)
def test_roles_are_inferred(write_file, rows, expected):
    assert read_facts(write_rows(write_file, rows)) == parse_triples(expected)


@pytest.mark.parametrize(
    ("rows", "suggestion"),
    [
        ("head,relation,tail / oak,tree,kind_of / elm,tree,kind_of", "head=head,relation=tail,tail=relation"),
        ("0,oak,tree / 1,elm,tree / 2,tree,plant", "head=2,tail=3 --relation"),
        ("1,animal, / 2,dog,1 / 3,cat,1 / 4,pug,2", "id=1,label=2,parent=3"),
        (
            "id,drug,disease,type / 1,zorb,flu,treats / 2,mex,flu,treats",
            "head=drug,relation=type,tail=disease",
        ),
        ("drug,target,source / zorb,COX1,DrugBank / mex,COX2,DrugBank", "head=drug,tail=target --relation"),
        (
            "drug_id,drug_name,disease_id,disease_name / DB1,zorb,D1,flu / DB2,mex,D1,flu",
            "head=drug_id,tail=disease_id,head_label=drug_name,tail_label=disease_name --relation",
        ),
        ("user_id,relation,item_id / 1,likes,1 / 2,likes,1", "head_prefix=@NAME"),
        ("Animal,Preys on,Region / fox,hare,north / owl,vole,north / fox,vole,south", "--no-header"),
        ("0,1,2 / 3,1,4 / 4,1,0", "--no-header"),
        ("chrom,start,end / chr1,10,20 / chr2,30,40", "--columns"),
        ("a,drug,treats,b / c,drug,treats,d", "relation=3"),
    ],
)
def test_ambiguous_table_is_rejected_with_its_rows_and_a_suggestion(write_file, rows, suggestion):
    with pytest.raises(InputError) as error:
        read_facts(write_rows(write_file, rows))
    assert suggestion in str(error.value)
    assert all(cell in str(error.value) for cell in rows.split(" / ")[1].split(","))


@pytest.mark.parametrize("header", ["drug,disease,evidence", "Stoff,Leiden,Beleg"])
def test_unknown_header_above_many_rows_is_never_a_fact(write_file, header):
    rows = [f"{'abcdefghij'[n % 10] * (n % 7 + 1)},{'xyz'[n % 3]} rot,{'pq'[n % 2]}" for n in range(600)]
    with pytest.raises(InputError, match="header"):
        read_facts(write_rows(write_file, " / ".join([header, *rows])))


@pytest.mark.parametrize(
    ("keywords", "expected"),
    [
        ({"columns": "head=drug,relation=effect,tail=disease"}, "zorb treats 'fin rot'; quel causes flu"),
        ({"columns": {"head": 2, "relation": "EFFECT", "tail": 1}}, "'fin rot' treats zorb; flu causes quel"),
        ({"columns": "head=1,tail=2", "relation": "for", "where": {"active": 0}}, "mex for flu"),
        (
            {"columns": "head=1,relation=3,tail=2", "where": ["phase>=2", "active=0|1", "1!=ZORB"]},
            "mex treats flu",
        ),
    ],
)
def test_options_select_columns_and_rows(write_file, keywords, expected):
    assert read_facts(write_file("trials.csv", TRIALS), **keywords) == parse_triples(expected)


@pytest.mark.parametrize(
    ("rows", "keywords", "expected"),
    [
        ("employee,manager / al,bo", {"relation": "under"}, "al under bo"),
        ("al,bo,2 / bo,cy,3", {"relation": "knows"}, "al knows bo; bo knows cy"),
        ("oak,elm / ash,fir", {"relation": "near", "header": True}, "ash near fir"),
        ("head,relation,tail / a,r,b", {"header": False}, "head relation tail; a r b"),
        ("id,name,parent / 1,a, / 2,b,1", {"relation": "part_of"}, "2 part_of 1"),
        (
            "u,m / 1,1",
            {"columns": "head=u,tail=m,head_prefix=@user,tail_prefix=@film", "relation": "saw"},
            "user:1 saw film:1",
        ),
        (
            "x_id,x_type,rel,y_id,y_type / 101,gene,in,101,organ / EX:1,gene,in,7,organ",
            {"columns": "head=x_id,relation=rel,tail=y_id"},
            "gene:101 in organ:101; EX:1 in organ:7",
        ),
        (
            "head,head_type,relation,tail,tail_type / Paris,person,visits,Paris,city / "
            "Al,person,visits,Rome,city",
            {},
            "person:Paris visits city:Paris; Al visits Rome",
        ),
        ("a,b,negated / x,y,no / x,z,yes", {"columns": "head=a,tail=b", "relation": "r"}, "x r y"),
    ],
)
def test_pairs_headers_and_local_ids(write_file, rows, keywords, expected):
    assert read_facts(write_rows(write_file, rows), **keywords) == parse_triples(expected)


@pytest.mark.parametrize(
    ("keywords", "error_type", "message"),
    [
        ({"columns": "haed=drug"}, UsageError, "Did you mean 'head'"),
        ({"columns": "drug,effect,disease"}, UsageError, "head=COLUMN"),
        ({"columns": "head=drug,tail=desease"}, InputError, "no column 'desease'. Did you mean 'disease'"),
        ({"columns": "head=0,tail=1"}, InputError, "a position from 1 to 5"),
        ({"columns": "head=drug,tail=drug"}, InputError, "two of the roles"),
        ({"columns": "head=drug"}, InputError, "names no tail"),
        ({"columns": "head=1,relation=3,tail=2", "relation": "r"}, UsageError, "not both"),
        ({"columns": "head=1,tail=2", "where": "active"}, UsageError, "COLUMN=VALUE"),
        ({"columns": "head=1,tail=2", "where": "effect>2"}, InputError, "line 2: 'treats' is not a number"),
    ],
)
def test_invalid_option_is_rejected(write_file, keywords, error_type, message):
    with pytest.raises(error_type, match=message):
        read_facts(write_file("trials.csv", TRIALS), **keywords)


def test_prose_with_column_names_is_not_a_table(write_file):
    path = write_file("story.txt", "From Paris, to Rome we went.\nIt rained, and we stayed.\n")
    assert detect_loader(InputFile(path))[1].name == "text"


def test_table_options_are_rejected_for_other_formats(project, write_file):
    with pytest.raises(UsageError, match="do not apply to the format obo"):
        project.ingest(write_file("a.obo", "[Term]\nid: X:1\nis_a: X:2\n"), where="active=1")


def test_node_table_with_local_ids_joins_its_edges(project, write_file):
    project.ingest(
        write_file("nodes.csv", "id,name,type\n0,zorb,drug\n0,flu,disease\n"),
        write_file("edges.csv", "head_type,head,relation,tail_type,tail\ndrug,0,treats,disease,0\n"),
    )
    assert get_fact_triples(project) == {("drug:0", "treats", "disease:0")}
    assert get_entity(project, "disease:0")["label"] == "flu"


def test_data_frame_error_suggests_a_python_call(project):
    frame = pl.DataFrame({"drug": ["zorb", "mex"], "disease": ["flu", "flu"], "how": ["treats", "treats"]})
    with pytest.raises(InputError, match="columns='head=drug,relation=how,tail=disease'"):
        project.ingest(frame, source="frame")
    assert project.ingest(frame, source="frame", columns="head=drug,relation=how,tail=disease").facts == 2


def test_dry_run_prints_the_mapping_and_three_facts_and_creates_nothing(tmp_path, write_file):
    path = write_file(
        "a.csv", "x_id,x_name,rel,y_id\n1,oak,is_a,9\n2,elm,is_a,9\n3,ash,is_a,1\n4,fir,is_a,9\n"
    )
    result = CliRunner().invoke(app, ["--workspace", str(tmp_path / "new"), "ingest", str(path), "--dry-run"])
    assert result.stdout.splitlines()[1:] == [
        "  read     4 rows",
        "  columns  head=x_id,relation=rel,tail=y_id,head_label=x_name",
        "  kept     5 entities, 4 facts",
        "  fact     oak (1) --is_a--> 9",
        "  fact     elm (2) --is_a--> 9",
        "  fact     ash (3) --is_a--> oak (1)",
        "Dry run: nothing was written. The graph would have 5 entities and 4 facts.",
    ]
    assert not (tmp_path / "new").exists()


def test_dry_run_reports_what_the_ingest_does_and_changes_no_file(tmp_path, write_file):
    def read_files():
        return {path: path.read_bytes() for path in (tmp_path / "workspace").rglob("*") if path.is_file()}

    with kgbf2.open(tmp_path / "workspace") as project:
        project.ingest(write_file("a.tsv", "a\tr\tb\n"), write_file("b.tsv", "a\tr\tc\n"))
        path, files = write_file("a.tsv", "a\tr\td\nd\tr\te\n"), read_files()
        planned = project.ingest(path, dry_run=True)
        assert read_files() == files
        actual = project.ingest(path)
    assert (planned.entities, planned.facts, planned.sources) == (
        actual.entities,
        actual.facts,
        actual.sources,
    )
