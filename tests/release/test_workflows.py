from pathlib import Path

import pytest

from tests.servers import toolchains

pytestmark = pytest.mark.broker("install")


def test_actionlint_accepts_the_workflows():
    workflows = sorted((Path(__file__).parents[2] / ".github" / "workflows").glob("*.yml"))
    assert [path.stem for path in workflows] == ["ci", "release"]
    assert (
        toolchains.run([toolchains.conda_prefix("actionlint") / "bin" / "actionlint", *workflows])
        == ""
    )
