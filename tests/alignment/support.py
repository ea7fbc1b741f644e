import textwrap

FIRST_ANATOMY = """
    organ
     heart
     lung
     liver
     kidney
      pelvic kidney
     esophagus
    mucosa
     esophagus mucosa
     nasal mucosa
    cortex
     kidney cortex
    artery
     kidney artery | synonym: "renal artery" EXACT []
    vein
     kidney vein | synonym: "renal vein" EXACT []
    bone
     femur
     vertebra
     second rib
     rib 3
     left clavicle
"""
SECOND_ANATOMY = """
    Organ
     Hearts
     Pulmo | synonym: "lung" EXACT []
     Liver
     Kidney
     Oesophagus
    Mucosa
     Esophageal_Mucosa
     Mucosa, Nasal
    Cortex
     Renal_Cortex
    Artery
     Renal_Artery
    Vein
     Renal_Vein
    Bone
     Femur
     Lumbar_Vertebra
     Cervical_Vertebra
     Rib_II
     Rib_4
     Right_Clavicle
"""


def write_ontology(directory, prefix, outline):
    """Write an OBO file. Each line of `outline` is a label, indented below its parent, and `| tag: value`s.

    A term's id is `prefix` and its label in lowercase, with underscores.
    """
    lines, lineage = ["format-version: 1.4", f"ontology: {prefix.lower()}"], []
    for line in textwrap.dedent(outline).strip().splitlines():
        label, *tags = line.strip().split(" | ")
        del lineage[len(line) - len(line.lstrip()) :]
        term_id = f"{prefix}:{label.lower().replace(',', '').replace(' ', '_')}"
        lines += [
            "",
            "[Term]",
            f"id: {term_id}",
            f"name: {label}",
            *tags,
            *(f"is_a: {id}" for id in lineage[-1:]),
        ]
        lineage.append(term_id)
    (path := directory / f"{prefix.lower()}.obo").write_text("\n".join(lines) + "\n")
    return path


def get_pairs(rows, relation="skos:exactMatch"):
    """Return the local ids of the head and the tail of each of `rows` with `relation`."""
    pairs = rows.filter(relation=relation).select("head", "tail").rows()
    return {(head.partition(":")[2], tail.partition(":")[2]) for head, tail in pairs}
