import pytest
from support.data_files import write_text

from segaware import UserError
from segaware.data.class_list import read_class_list

NAMES = ("background", "road sign", "café")
PALETTE = ((0, 0, 0), (128, 64, 1), (1, 2, 3))


def parse_class_list(tmp_path, text):
    return read_class_list(write_text(tmp_path / "classes.txt", text))


@pytest.mark.parametrize(
    "text",
    [
        "background\nroad sign\ncafé",
        "\ufeffbackground \r\n\r\n road sign\t\r\ncafe\u0301\r\n\r\n",
        "# my classes\nbackground\nroad\u00a0sign\ncafé\n",
        "Classes:\nbackground,\n'road sign',\ncafé\n",
        "__ignore__\nbackground\nroad sign\ncafé\n",
        "2 café\n0 background\n1 road sign\n",
        "0: background\n1: road sign\n2: café\n255: void",
        "background 0\nroad sign 1\ncafé 2\n",
        "label,name\n0,background\n1,road sign\n2,café\n",
        '"0","background"\n"1","road sign"\n"2","café"\n',
    ],
)
def test_class_list_parses_names_and_values_in_each_syntax(tmp_path, text):
    mapping = parse_class_list(tmp_path, text)
    assert mapping.label_set.class_names == NAMES
    assert mapping.value_to_label == {0: 0, 1: 1, 2: 2, 255: 255, 65535: 255}
    assert not mapping.color_to_label


@pytest.mark.parametrize(
    "text",
    [
        "background #000000\nroad sign #804001\ncafé #010203",
        "#000000 background\n#804001 road sign\n#010203 café",
        "background 0 0 0\nroad sign 128 64 1\ncafé 1 2 3",
        "0 0 0\tbackground\n128 64 1\troad sign\n1 2 3\tcafé",
        "0 background (0, 0, 0)\n1 road sign (128, 64, 1)\n2 café (1, 2, 3)",
        "# label:color_rgb:parts:actions\nbackground:0,0,0::\nroad sign:128,64,1::\ncafé:1,2,3::",
        '"background","0","0","0"\n"road sign","128","64","1"\n"café","1","2","3"',
        "B;G;R;Name;Remarks\n0;0;0;background;x\n1.0;64;1.28E+02;road sign;\n3;2;1;café;y",
        'name,color\nbackground,000000\nroad sign,#804001\ncafé,"1, 2, 3"',
    ],
)
def test_class_list_parses_colors_in_each_syntax(tmp_path, text):
    mapping = parse_class_list(tmp_path, text)
    assert (mapping.label_set.class_names, mapping.label_set.palette) == (NAMES, PALETTE)
    assert mapping.color_to_label == {color: label for label, color in enumerate(PALETTE)}


@pytest.mark.parametrize(
    "names", [("grade 1", "grade 2"), ("red", "green"), ("0", "1"), ("a, b", "=c & <d>", "3d")]
)
def test_class_list_preserves_unusual_names(tmp_path, names):
    assert parse_class_list(tmp_path, "\n".join(names)).label_set.class_names == names


def test_class_list_accepts_several_void_values(tmp_path):
    mapping = parse_class_list(tmp_path, "-1 void\n0 void\n7 road\n23 sky")
    assert mapping.value_to_label == {-1: 255, 0: 255, 7: 0, 23: 1, 255: 255, 65535: 255}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "at least two classes"),
        ("road", "at least two classes"),
        ("a\nb\na", "line 3: has the same name as line 1"),
        ("0 a\n0 b", "line 2: has the same value as line 1"),
        ("a #000000\nb #000000", "line 2: has the same color as line 1"),
        ("a #000000\nb", "line 2: 'b' has no color"),
        ("a 0 0 0\nb 0 0 256", "line 2: .*0 to 255"),
        ("a #000\nb #fff", "line 1: cannot parse"),
        ("My classes\n0 a\n1 b", "line 1: 'My classes' has no value"),
        ("id,name\n0,a\nTotal,", "line 3: expected an integer, got 'Total'"),
        ('[\n"a",\n"b"\n]', "line 1: cannot parse"),
    ],
)
def test_invalid_class_list_error_names_line(tmp_path, text, cause):
    with pytest.raises(UserError, match=f"classes.txt.*{cause}"):
        parse_class_list(tmp_path, text)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_class_list_rejects_non_utf8_encodings(tmp_path, encoding):
    (tmp_path / "classes.txt").write_text("café\ntea", encoding)
    with pytest.raises(UserError, match="not UTF-8"):
        read_class_list(tmp_path / "classes.txt")


@pytest.mark.parametrize(
    "text",
    [
        "Category\nbackground\nroad sign\ncafé",
        '"Class Name"\n"background"\n"road sign"\n"café"',
        "background # the rest\nroad sign #signs\ncafé# shops\n255 void  # ignored, 3 px",
        "0 background\n1 road sign\n2 café\n255 ignore",
        "0 background\n1 road sign\n2 café\n255 __ignore__",
        "0 background\n1 road sign\n2 café\n255 Unlabelled",
        'id,name\n0,background\n1,"road\nsign"\n2,café',
        "Idx,Name\n1,road sign\n2,café\n0,background # the rest",
        ",,\nStreets,,\nremark,id,name\n,1,road sign\nx,2,café\n,0,background",
        'sep=;\nname;remark\nbackground;"two\nlines"\nroad sign;\ncafé;',
        "name\tcategory\tid\nbackground\tvoid\t0\nroad sign\t\t1\ncafé\tshop\t2",
    ],
)
def test_headings_comments_and_void_synonyms_are_not_classes(tmp_path, text):
    mapping = parse_class_list(tmp_path, text)
    assert mapping.label_set.class_names == NAMES
    assert mapping.value_to_label == {0: 0, 1: 1, 2: 2, 255: 255, 65535: 255}


def test_comment_may_follow_a_color(tmp_path):
    mapping = parse_class_list(
        tmp_path, "background #000000 # x\nroad sign #804001 #signs\ncafé 1 2 3 # 4"
    )
    assert (mapping.label_set.class_names, mapping.label_set.palette) == (NAMES, PALETTE)


@pytest.mark.parametrize("names", [("tooth #1", "tooth #2"), ("class A", "class B")])
def test_names_that_resemble_comments_or_headings_are_kept(tmp_path, names):
    assert parse_class_list(tmp_path, "\n".join(names)).label_set.class_names == names


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Code,Name,Color\n1,a,#ff0000\n0,b,#000000", "line 1: column 1, 'Code', contains numbers"),
        ("name,id,trainId\na,7,0\nb,8,1", "line 1: column 3, 'trainId', contains numbers"),
        (",name\n1,a\n0,b", "line 1: column 1, '', contains numbers"),
        ("name,shade\na,#000000\nb,#ff0000", "line 1: column 2, 'shade', contains numbers"),
        ("id,value,name\n1,0,a\n2,9,b", "line 1: the columns 'id' and 'value' could both"),
        ("id,name\n0,a,7\n1,b,8", "line 2: has more cells"),
        ("7 road 0\n8 sky 1", "line 1: has two numbers"),
        ("1 128 64 128 road\n2 0 0 255 sky", "line 1: cannot determine which numbers"),
        ("name b g r\na 0 0 0\nb 0 0 255", "line 1: .*could be a heading"),
        ("Label\na\nb", "line 1: 'Label' .*could be a heading"),
        ("List of street classes\na\nb", "line 1: .*could be a heading"),
        ("Streets\n\nname\na\nb", "line 1: 'Streets' .*could be a heading"),
        ("Objects\nbackground\na", "line 1: 'Objects' .*could be a heading"),
        ('"a\nb"\nc', "line 1: cannot parse"),
        ("Streets\n1 road", "line 1: 'Streets' has no value"),
        ("a\nb\nignore", "line 3: 'ignore' could be void or a class"),
        ("0 unlabeled\n1 a\n2 b", "line 1: 'unlabeled' could be void or a class"),
        ("a\nb\n__ignore__", "line 3: '__ignore__' could be void or a class"),
        ("a\nb\n\x1a", "line 3: .*U\\+001A"),
    ],
)
def test_ambiguous_class_list_error_names_cause(tmp_path, text, cause):
    with pytest.raises(UserError, match=f"classes.txt.*{cause}"):
        parse_class_list(tmp_path, text)
