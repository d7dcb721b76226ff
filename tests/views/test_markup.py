"""Text as HTML."""

from unrectify.views.markup import prose


def test_only_our_commands_become_code():
    assert prose("Run `unrectify range` on `<b>`.") == (
        "Run <code>unrectify range</code> on `&lt;b&gt;`."
    )
