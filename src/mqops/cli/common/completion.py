"""Shell completion for a `Program`.

The script that a shell loads only calls `PROGRAM completion SHELL` again, with the line so far in
a variable, so it never goes stale. A flag or argument offers values through click's
`shell_complete`, and finds the flags typed before it in `ctx.params`. Nothing here connects.
"""

import os
from collections.abc import Iterable, Sequence

import click
from click.shell_completion import split_arg_string

from mqops.cli.common.parsing import CommandGroup, Program
from mqops.support.errors import MqopsError

LINE_VARIABLE = "MQOPS_COMPLETE_LINE"

Candidate = tuple[str, str]

# With no candidate, each shell falls back on file names.
_SCRIPTS = {
    "bash": r"""
@FUNCTION@() {
    local line=${COMP_LINE:0:COMP_POINT} value rest
    # Bash also breaks words at = and :, and replaces only the last piece.
    local word=${line##* }
    local kept=${word%"$2"}
    COMPREPLY=()
    while IFS=$'\t' read -r value rest; do
        [[ -n $value ]] && COMPREPLY+=("$(printf %q "${value#"$kept"}")")
    done < <(@VARIABLE@=$line @ASK@ 2>/dev/null)
    return 0
}
complete -o default -F @FUNCTION@ @NAMES@
""",
    "zsh": r"""
#compdef @NAMES@
@FUNCTION@() {
    local row value
    local -a described
    for row in ${(f)"$(@VARIABLE@="${words[1,CURRENT-1]} $PREFIX" @ASK@ 2>/dev/null)"}; do
        value=${${${row%%$'\t'*}//\\/\\\\}//:/\\:}
        [[ $row == *$'\t'* ]] && value+=":${row#*$'\t'}"
        described+=("$value")
    done
    if (( $#described )); then _describe @PROGRAM@ described; else _files; fi
}
if [[ $funcstack[1] == _@PROGRAM@ ]]; then @FUNCTION@; else compdef @FUNCTION@ @NAMES@; fi
""",
    "fish": r"""
function @FUNCTION@
    set -l line (commandline --cut-at-cursor --current-process | string collect)
    set -l rows (env @VARIABLE@="$line" @ASK@ 2>/dev/null | string match --entire --regex .)
    if set -q rows[1]
        printf '%s\n' $rows
    else
        __fish_complete_path (commandline --current-token)
    end
end
for name in @NAMES@
    complete --command $name --no-files --arguments '(@FUNCTION@)'
end
""",
    "powershell": r"""
Register-ArgumentCompleter -Native -CommandName ('@NAMES@' -split ' ') -ScriptBlock {
    param($word, $ast, $cursor)
    $length = $cursor - $ast.Extent.StartOffset
    $env:@VARIABLE@ = $ast.Extent.Text.PadRight($length).Substring(0, $length)
    try { $rows = @ASK@ 2>$null } finally { $env:@VARIABLE@ = $null }
    foreach ($row in $rows | Where-Object { $_ }) {
        $value, $help = $row -split "`t", 2
        $escaped = [Management.Automation.Language.CodeGeneration]::EscapeSingleQuotedStringContent($value)
        $text = if ($value -match '^[\w.:/=-]+$') { $value } else { "'$escaped'" }
        [Management.Automation.CompletionResult]::new($text, $value, 'ParameterValue', "$help ")
    }
}
""",  # noqa: E501
}
SHELLS = tuple(_SCRIPTS)


def completion_text(
    program: Program, shell: str, *, descriptions: bool = True, aliases: Sequence[str] = ()
) -> str:
    """What `completion SHELL` prints: the script, or the answer to the script's question."""
    if (line := os.environ.get(LINE_VARIABLE)) is not None:
        return "\n".join(
            f"{value}\t{' '.join(summary.split())}" if descriptions and summary else value
            for value, summary in candidates(program, line)
        )
    script = _SCRIPTS[shell].strip()
    for name, text in {
        "FUNCTION": f"__{program.name.replace('-', '_')}_complete",
        "VARIABLE": LINE_VARIABLE,
        "ASK": f"{program.name} completion {shell}"
        + ("" if descriptions else " --no-descriptions"),
        "NAMES": " ".join([program.name, *aliases]),
        "PROGRAM": program.name,
    }.items():
        script = script.replace(f"@{name}@", text)
    return script


def candidates(program: Program, line: str) -> list[Candidate]:
    """What may stand for the last word of `line`, each with a summary."""
    # The added letter keeps an empty last word from vanishing.
    *words, last = split_arg_string(line + "x")
    start = last[:-1]
    try:
        found = list(_all_candidates(program, words[1:], start))
    except MqopsError:
        return []
    return [each for each in found if each[0].startswith(start) and each[0].isprintable()]


def _all_candidates(program: Program, words: list[str], start: str) -> Iterable[Candidate]:
    # Asking for help keeps a group from standing for its default command.
    context, rest = program.locate(["--help", *(words[1:] if words[:1] == ["help"] else words)])
    command = context.command
    params = [*command.params, *program.flags_of(command)]
    options = {name: p for p in params if isinstance(p, click.Option) for name in p.opts}
    awaiting, position = _note_typed(context, options, rest)
    if awaiting:
        return _values(context, awaiting, start)
    if start.startswith("-"):
        name, equals, value = start.partition("=")
        if equals and name in options:
            values = _values(context, options[name], value)
            return [(f"{name}={each}", summary) for each, summary in values]
        shown = [(name, o.help or "") for name, o in options.items() if not o.hidden]
        return [*shown, ("--help", "Show help.")]
    if isinstance(command, CommandGroup):
        return command.summaries(context)
    for argument in (p for p in command.params if isinstance(p, click.Argument)):
        if argument.nargs < 0 or position < argument.nargs:
            return _values(context, argument, start)
        position -= argument.nargs
    return []


def _note_typed(
    context: click.Context, options: dict[str, click.Option], words: list[str]
) -> tuple[click.Option | None, int]:
    """Fills `context.params`; returns the flag that awaits its value, and the arguments' count."""
    awaiting, arguments = None, 0
    for word in words:
        name, equals, value = word.partition("=")
        if awaiting:
            context.params[str(awaiting.name)], awaiting = word, None
        elif option := options.get(name):
            if equals:
                context.params[str(option.name)] = value
            elif not (option.is_flag or option.count):
                awaiting = option
        elif not word.startswith("-"):
            arguments += 1
    return awaiting, arguments


def _values(context: click.Context, param: click.Parameter, start: str) -> list[Candidate]:
    items = param.shell_complete(context, start)
    return [(str(item.value), item.help or "") for item in items if item.type == "plain"]
