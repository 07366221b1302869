import doctest
import re

import pytest

from tests.support.environment import PROJECT


@pytest.mark.parametrize("name", ["memory.md", "memory-plans.md", "variables.md"])
def test_the_python_on_the_page_gives_what_it_shows(name):
    page = (PROJECT / "docs" / name).read_text(encoding="utf-8")
    text = "\n".join(re.findall(r"(?s)```pycon\n(.*?)```", page))
    session = doctest.DocTestParser().get_doctest(text, {}, name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(session)
    assert attempted
    assert not failed
