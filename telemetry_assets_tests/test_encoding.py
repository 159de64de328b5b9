import pytest

from telemetry_assets.encoding import encoding_of


@pytest.mark.parametrize("text", ['table.host = "CO₂"', "host,°C\nZürich,1", "a,µs\n1,2", "名前,W\n東京,3"])
@pytest.mark.parametrize("encoding", ["utf_8", "utf_16"])
def test_short_texts_with_symbols_come_back_as_typed(text, encoding):
    content = text.encode(encoding)
    assert content.decode(encoding_of(content)) == text
