from decimal import Decimal

import pytest

from testproject.shop.catalogue import MAX_BYTES, CatalogueError, Row, decode, read

HEADER = "sku,name,price,stock\n"


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "A-1,Yerba maté,1250.50,1500",
        '\ufeff SKU , Name,PRICE,Stock,\r\n\r\n a-1 , "Yerba  maté","$1,250.5",1500.0,\r\n,,,\r\n',
        "Spring list;;;\n\nsku;name;price;stock\nA-1;Yerba maté;1.250,50 €;1\u00a0500\n",
        "stock\tnote\tprice\tname\tsku\r1500\t\t1250,5\tYerba maté\tA-1\r",
        HEADER + "A-1,Yerba maté,1.2505E+03,\uff11\uff15\uff10\uff10",
        2 * (HEADER + "A-1,Yerba maté,1250.50,1500\n"),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(text):
    assert read(decode(text.encode())) == [Row("A-1", "Yerba maté", Decimal("1250.50"), 1500)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("A,Tea,1,1", "No line names the columns"),
        (HEADER, "no products"),
        ("sku,name,price,stock,Price\nA,Tea,1,1,2", "two columns named price"),
        (HEADER + "\nA,Tea,1.250,1", "Line 3: the price '1.250' could have thousands or decimals"),
        (HEADER + "A,Tea,1,50,7", "Line 2: it has more values than the header"),
        (HEADER + "A,Tea,-1,7", "the price '-1' is not a number"),
        (HEADER + "A,Tea,$,7", r"the price '\$' is not a number"),
        (HEADER + "A,Tea,1.250.50,7", "is not a number"),
        (HEADER + "A,Tea,10000000,7", "must be under"),
        (HEADER + "A,Tea,1,1.5", "not a whole number"),
        (HEADER + "A,,1,1", "the name is missing"),
        (HEADER + "A" * 41 + ",Tea,1,1", "over 40 characters"),
        (HEADER + "A,Tea,1,1\na,Tea,2,1", "Line 3: the sku 'A' is on an earlier line"),
    ],
)
def test_a_file_that_cannot_be_trusted_is_refused_with_the_reason(text, message):
    with pytest.raises(CatalogueError, match=message):
        read(text)


def test_bytes_that_are_not_utf_8_or_too_many_are_refused():
    for encoding in ("cp1252", "utf-16"):
        with pytest.raises(CatalogueError, match="not UTF-8"):
            decode("maté".encode(encoding))
    with pytest.raises(CatalogueError, match="Split it"):
        decode(b"x" * (MAX_BYTES + 1))
