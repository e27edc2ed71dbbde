"""The router's two doors. tests/unit/cascade/test_route.c has its rules."""

import json

import pytest

CODE = "x = 1\nimport pandas\nimport socket\n"
ANSWER = {
    "tier": 3,
    "reasons": [
        {"tier": 3, "line": 3, "reason": "imports socket, which uses the network"},
        {"tier": 2, "line": 2, "reason": "imports pandas"},
    ],
}


def route(server, **body):
    return server.request("POST", "/ramet/v1/route", json=body)


def test_the_route_gives_the_tier_and_its_reasons(server):
    assert route(server, language="python", code=CODE).json() == ANSWER
    assert route(server, code="2**100").json() == {"tier": 1, "reasons": []}
    assert route(server, code="").json()["tier"] == 1
    for language in ("js", "bash", "cobol"):
        assert route(server, language=language, code="1").json()["tier"] == 3


@pytest.mark.parametrize("body", [{}, {"code": 1}, {"code": "1", "tier": 1}])
def test_the_route_names_a_bad_field(server, body):
    reply = route(server, **body)
    assert reply.status == 400
    assert ("tier" if "tier" in body else "code") in reply.json()["message"]


def test_the_command_needs_no_server(unstarted, tmp_path):
    (tmp_path / "cell.py").write_text(CODE)
    assert json.loads(unstarted.run("route", "--json", tmp_path / "cell.py").stdout) == ANSWER
    assert unstarted.run("route", input="1\nopen('a')").stdout == (
        "tier 2: gVisor\n  line 2, tier 2: uses open, which opens files\n"
    )
    assert unstarted.run("route", "--language", "js", input="1").stdout.startswith("tier 3")
    missing = unstarted.run("route", tmp_path / "missing.py")
    assert missing.returncode == 1
    assert "missing.py" in missing.stderr
