import pytest

from capwise.core.wording import rounded_up


@pytest.mark.parametrize(
    ("limit", "printed"),
    [
        (0, "0"),
        (0.1 + 0.2, "0.3"),
        (0.6401, "0.641"),
        (1234.5, "1240"),
        (1.234e-7, "0.000000124"),
        (100, "100"),
    ],
)
def test_a_limit_is_printed_plainly_and_never_under_its_value(limit, printed):
    assert rounded_up(limit, 3) == printed
