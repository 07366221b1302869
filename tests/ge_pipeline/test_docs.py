import doctest
import re

from tests.support.environment import PROJECT


def test_the_python_on_the_page_gives_what_it_shows():
    page = (PROJECT / "docs" / "memory.md").read_text(encoding="utf-8")
    text = "\n".join(re.findall(r"(?s)```pycon\n(.*?)```", page))
    session = doctest.DocTestParser().get_doctest(text, {}, "memory", None, 0)
    failed, attempted = doctest.DocTestRunner().run(session)
    assert attempted
    assert not failed
