"""Makes `--help` name what each option takes, such as TIME, where Typer shows a Python type."""

from typing import Any

from typer.core import TyperArgument, TyperCommand

# The options that take each kind of value. An option's own `metavar` wins over this table.
_OPTIONS_BY_PLACEHOLDER = {
    "FILE": "out plot scorecard increment tendency track",
    "DATA": "truth boundary_from observations climatology",
    "FORECAST": "compare minus",
    "MODEL": "model",
    "TIME": "init time",
    "DURATION": "lead every nudge_time tolerance window step",
    "N,W,S,E": "area nudge",
    "REGION": "region",
    "LAT,LON": "start",
    "PLACE": "at",
    "NAME": "variable persist colours",
    "NAMES": "variables",
    "HPA": "level levels",
    "EVENT": "threshold",
    "FIELD=VALUE": "error background_error",
    "N": "members seed cycles iterations blocks dpi",
    "AMPLITUDE": "perturbation",
    "KM": "length_scale strike",
    "DEGREES": "resolution centre",
    "LOW,HIGH": "limits",
    "SIZES": "grid shift",
    "TEXT": "title",
}
_PLACEHOLDERS = {
    option: placeholder
    for placeholder, options in _OPTIONS_BY_PLACEHOLDER.items()
    for option in options.split()
}


class PlainCommand(TyperCommand):
    """A command whose help shows placeholders in capitals, as in `rollout [OPTIONS] DATA...`."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        """List the words of the usage line that follow the command's name."""
        return ["[OPTIONS]", *map(_placeholder_of, self._arguments())]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """Write the sections of the help that list the arguments and the options."""
        if arguments := self._arguments():
            with formatter.section("Arguments"):
                formatter.write_dl([(_placeholder_of(given), given.help) for given in arguments])
        options = [option for option in self.get_params(ctx) if option not in arguments]
        for option in options:
            option.metavar = option.metavar or _PLACEHOLDERS.get(str(option.name))
        with formatter.section("Options"):
            formatter.write_dl([option.get_help_record(ctx) for option in options])

    def _arguments(self) -> list[TyperArgument]:
        return [parameter for parameter in self.params if isinstance(parameter, TyperArgument)]


def _placeholder_of(argument: TyperArgument) -> str:
    """Write an argument's name in capitals: with dots if it repeats, in brackets if optional."""
    if argument.metavar:
        return argument.metavar
    name = str(argument.name).upper() + ("" if argument.nargs == 1 else "...")
    return name if argument.required else f"[{name}]"
