"""The input line: history, completion of commands and files, and several lines."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from prompt_toolkit import PromptSession
from prompt_toolkit.auto_suggest import AutoSuggestFromHistory
from prompt_toolkit.completion import CompleteEvent, Completer, Completion, ThreadedCompleter, merge_completers
from prompt_toolkit.document import Document
from prompt_toolkit.filters import has_focus
from prompt_toolkit.history import FileHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.styles import Style

from harness_host import Command, Session, digest, printable, shorten
from harness_plugin_chat.display import statuses
from harness_plugin_chat.mentions import Files

_STYLE = {
    "prompt": "ansicyan bold",
    "bottom-toolbar": "noreverse ansibrightblack",
    "placeholder": "ansibrightblack",
    "completion-menu": "bg:default ansidefault",
    "completion-menu.completion.current": "bg:default ansicyan bold noreverse",
    "completion-menu.meta.completion": "bg:default ansibrightblack",
    "completion-menu.meta.completion.current": "bg:default ansicyan",
}


class _History(FileHistory):
    """One for each workspace, readable by the user alone, and redacted as the journal is."""

    def __init__(self, session: Session) -> None:
        self._host, folder = session.host, session.host.home / "chat-history"
        for each in (session.host.home, folder):
            each.mkdir(mode=0o700, parents=True, exist_ok=True)
        (file := folder / digest(str(session.workspace))).touch(mode=0o600)
        super().__init__(file)

    def store_string(self, string: str) -> None:
        stored = self._host.cleaned("chat.typed", {"text": string})["text"]
        super().store_string(stored.encode(errors="replace").decode())


class _Commands(Completer):
    def __init__(self, commands: Callable[[], Mapping[str, Command]]) -> None:
        self._commands = commands

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        typed = document.text_before_cursor
        if typed.startswith("/") and " " not in typed:
            for name, command in self._commands().items():
                if name.startswith(typed[1:].lower()):
                    label = printable(shorten(f"/{name} {command.hint}", 40))
                    yield Completion(f"/{name}", -len(typed), label, printable(shorten(command.description, 80)))


def _keys() -> KeyBindings:
    keys = KeyBindings()

    @keys.add("enter", filter=has_focus("DEFAULT_BUFFER"))
    def send(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        if buffer.document.text_before_cursor.endswith("\\"):
            buffer.delete_before_cursor()
            buffer.newline(copy_margin=False)
        elif buffer.text.strip():
            buffer.validate_and_handle()

    @keys.add("escape", "enter")
    def new_line(event: KeyPressEvent) -> None:
        event.current_buffer.newline(copy_margin=False)

    return keys


class Prompt:
    """Reads the user's next message."""

    def __init__(self, session: Session, commands: Callable[[], Mapping[str, Command]]) -> None:
        self._session, self._files = session, Files(session)
        self._prompt = PromptSession[str](
            [("", "\n"), ("class:prompt", "❯ ")],
            multiline=True,
            prompt_continuation="  ",
            history=_History(session),
            auto_suggest=AutoSuggestFromHistory(),
            completer=merge_completers([_Commands(commands), ThreadedCompleter(self._files)]),
            key_bindings=_keys(),
            style=Style.from_dict(_STYLE),
            erase_when_done=True,  # the transcript shows the message
            enable_open_in_editor=True,
            enable_suspend=True,
            interrupt_exception=InterruptedError,
        )

    async def read(self, draft: str = "") -> str | None:
        """The next message, or `None` at the end of input. Ctrl-C clears the line."""
        hint = "Ask anything. / for commands, @ for a file, ! for your shell"
        self._files.forget()
        while True:
            try:
                message = await self._prompt.prompt_async(
                    default=draft,
                    placeholder=[("class:placeholder", hint)],
                    bottom_toolbar=printable(" " + " · ".join(self._facts())),
                    handle_sigint=False,
                )
            except InterruptedError:
                draft, hint = "", "Ctrl-D or /exit leaves"
            except EOFError:
                return None
            else:
                return message.strip()

    def _facts(self) -> Iterable[str]:
        model = self._session.model if self._session.has_model else None
        return [*([model.name] if model else []), *statuses(self._session), "Alt-Enter for a new line"]
