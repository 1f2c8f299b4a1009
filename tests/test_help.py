import pytest
import typer.main
from typer.testing import CliRunner

from worldserve.cli import app


@pytest.mark.parametrize("command", ["", *typer.main.get_command(app).commands])
def test_every_command_prints_its_help(command):
    result = CliRunner().invoke(app, [*command.split(), "--help"])
    assert result.exit_code == 0 and "Usage" in result.output, result.exception
