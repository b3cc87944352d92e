import pytest

from docgraph.document import Relation
from docgraph.errors import InputError
from docgraph.formats import files, gda

FILES = {
    "abstracts.txt": "11\nZRB1 in gout\nIt spares acne.\n\n22\nA title on ZRB2\n\n33\nNothing\nat all\n\n",
    "anns.txt": "11\t23\t27\tacne\tDisease\tD2\n22\t11\t15\tZRB2\tGene\t2\n11\t0\t4\tZRB1\tGene\t1\n"
    "11\t8\t12\tgout\tDisease\tD1\n",
    "labels.csv": "pmid,geneId,diseaseId,label\n11,1,D1,1\n11,1,D2,0\n",
}


def write(folder, old="", new=""):
    for name, text in FILES.items():
        (folder / name).write_bytes(text.replace(old, new).encode("utf-8-sig"))
    return folder


def test_a_hand_read_folder(tmp_path):
    documents = gda.read(write(tmp_path))
    assert [[entity.id for entity in document.entities] for document in documents] == [["1", "D1", "D2"], ["2"], []]
    assert [document.relations for document in documents] == [(Relation("1", "D1", "GDA"),), (), ()]
    assert documents[0].borders == (0, 3, 7)
    assert files.read_all([tmp_path]) == documents


@pytest.mark.parametrize(("old", "new"), [("\n", " \r\n"), ("\n\n", "\n"), ("\n", "\n\n"), ("geneId", "GENEID")])
def test_untidy_files_give_the_clean_result(tmp_path, old, new):
    clean = gda.read(write(tmp_path))
    assert gda.read(write(tmp_path, old, new)) == clean


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\t11\t15", "\t12\t16", "anns.txt, line 2, document '22': offsets 12-16"),
        ("22\t", "44\t", "anns.txt: '44' is not in abstracts.txt"),
        ("11,1,D1", "55,1,D1", "labels.csv: '55' is not in abstracts.txt"),
        ("at all", "at\nall", "abstracts.txt, line 11"),
        (",D", ",,D", "labels.csv, line 2"),
        ("geneId,diseaseId", "diseaseId,geneId", "labels.csv: an unknown header"),
    ],
)
def test_errors_name_the_file_and_line(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        gda.read(write(tmp_path, old, new))


@pytest.mark.parametrize(("row", "missed"), [("11,1,D2,no", 0), ("11,,D2,1", 1), ("Total,3\n,,,", 0)])
def test_one_malformed_label_is_counted(tmp_path, row, missed):
    first, *others = gda.read(write(tmp_path, "11,1,D2,0", row))
    assert (first.relations, len(others)) == ((Relation("1", "D1", "GDA"),), 2)
    assert (len(first.passed_over), first.unread_relations) == (1, missed)


def test_another_folder_is_told_what_it_lacks(tmp_path):
    with pytest.raises(InputError, match="a GDA folder holds"):
        gda.read(tmp_path)
