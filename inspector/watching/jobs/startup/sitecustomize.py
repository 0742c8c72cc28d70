"""Start the watch in each Python process of a `run`, once that process imports a GPU library.

Any Python may run this file at startup, even an old one without the inspector, so it imports nothing slow.
"""

from __future__ import annotations

import atexit
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping
    from typing import Any

VARIABLE = "CUDAGRAPH_INSPECTOR_JOB"
_HERE = os.path.dirname(os.path.abspath(__file__))
# These imports start the watch, as do the libraries with an adapter, which the job's text lists.
_OTHER_GPU_LIBRARIES = ("triton", "cudnn", "cuda.bindings", "cudagraph_inspector")
_PYTHON = r"(?<![\w.-])(python[\d.]*|pytest|torchrun|accelerate|deepspeed)(?![\w./-])|\.py\b"
_ISOLATED = r"python[\d.]*\s+(-\w+\s+)*-[bBdOPqsuv]*[IES]"
_OWN_PATH = r"\bPYTHONPATH=(?!\S*\$\{?PYTHONPATH)"
_MOST_SCRIPT_BYTES = 1 << 16


def environment(job: str, base: Mapping[Any, Any]) -> dict[str, str]:
    """Return the variables to add to `base`, so that a Python started with that environment is followed."""
    paths = [path for path in os.fsdecode(base.get("PYTHONPATH", "")).split(os.pathsep) if path not in ("", _HERE)]
    return {VARIABLE: job, "PYTHONPATH": os.pathsep.join([_HERE, *paths])}


def connect(job: str) -> Any:
    """Return a socket to the parent's `channel.JobListener`. Raise OSError if the job is over."""
    # gevent and pytest-socket replace the classes of `socket`.
    import _socket

    address, token, _ = job.split(" ", 2)
    link = _socket.socket(_socket.AF_INET if address.isdecimal() else _socket.AF_UNIX)
    try:
        link.setblocking(True)
        link.connect(("127.0.0.1", int(address)) if address.isdecimal() else f"\0{address}")
        link.sendall(f"{token} {os.getpid()}\n".encode())
    except OSError:
        link.close()
        raise
    return link


def send(link: Any, *lines: str) -> None:
    """Send lines, after a line break that ends any line which an interrupt has cut off."""
    import _socket

    link.sendall("\n".join(["", *lines, ""]).encode(), getattr(_socket, "MSG_NOSIGNAL", 0))


def _tell(job: str, *lines: str) -> bool:
    """Send lines on a new connection, and tell whether the job's parent is still there."""
    import contextlib

    with contextlib.suppress(OSError), contextlib.closing(connect(job)) as link:
        send(link, *lines)
        return True
    return False


def _note_unfollowed(job: str, sentence: str) -> None:
    """Report a process that cannot be watched, never with its command, which may hold a secret."""
    _tell(job, f"unfollowed A Python process was not watched, because {sentence}.")


def _shell_script(words: list[str], folder: Any) -> str:
    """Return the text of the shell script that a command runs, without comments, or a Python script's #! line."""
    is_shell = os.path.basename(words[0]) in ("sh", "bash", "dash", "zsh")
    name = next((word for word in words[is_shell:] if not word.startswith("-")), "")
    path = os.path.join(os.fsdecode(folder or ""), name)
    if not ((is_shell or os.sep in name) and os.path.isfile(path) and os.access(path, os.R_OK)):
        return ""
    with open(path, errors="replace") as file:
        first = file.readline(_MOST_SCRIPT_BYTES)
        if not is_shell and (not first.startswith("#!") or "python" in first):
            return first if first.startswith("#!") else ""
        lines = (first + file.read(_MOST_SCRIPT_BYTES - len(first))).splitlines()
    return "\n".join(line for line in lines if not line.lstrip().startswith("#"))


def _interpreter_options(words: list[str]) -> list[str]:
    """Return the options before the script, the module or the code, whose own options may look the same."""
    options, rest = [], iter(words)
    for word in rest:
        if word in ("-X", "-W"):
            next(rest, None)
        elif word.startswith("-") and word not in ("-c", "-m"):
            options.append(word)
        else:
            break
    return options


def starts_python(job: str, command: Any, folder: Any = None) -> bool:
    """Tell whether a command starts Python, and report it if that Python cannot be followed."""
    import re

    given = [command] if isinstance(command, (str, bytes, os.PathLike)) else list(command)
    words = [os.fsdecode(argument) for argument in given if isinstance(argument, (str, bytes, os.PathLike))]
    # The third word is a shell's command.
    heads = words[:1] + (words[2:3] if words[1:2] == ["-c"] and words[0].endswith("sh") else [])
    split = heads[-1].split() if len(heads) > 1 or len(words) == 1 else words
    if split:
        heads.append(_shell_script(split, folder))
    if not any(re.search(_PYTHON, text) for text in heads):
        return False
    options = _interpreter_options(words[1:])
    if any(re.search(_ISOLATED, text) for text in (" ".join(heads[:1] + options), *heads)):
        _note_unfollowed(job, "it was started with -I, -E or -S")
    elif any(re.search(_OWN_PATH, text) for text in heads):
        _note_unfollowed(job, "its command or shell script replaces PYTHONPATH. End that with :$PYTHONPATH")
    return True


def _followed(job: str, given: Any, command: Any, folder: Any = None) -> dict[str, str]:
    """Return what to add to a command's environment. A nested `run` has its own job, and gets nothing."""
    is_ours = os.environ.get(VARIABLE, job) == given.get(VARIABLE, job) == job
    is_command = isinstance(command, (str, bytes, list, tuple, os.PathLike))
    return environment(job, given) if is_ours and is_command and starts_python(job, command, folder) else {}


def _follow_subprocess(job: str, subprocess: Any) -> None:
    import functools

    start = subprocess.Popen.__init__

    @functools.wraps(start)
    def start_followed(self: Any, args: Any, *rest: Any, **options: Any) -> None:
        given = os.environ if options.get("env") is None else options["env"]
        if len(rest) < 10 and (added := _followed(job, given, args, options.get("cwd"))):
            options["env"] = {**given, **added}
        start(self, args, *rest, **options)

    subprocess.Popen.__init__ = start_followed


def _follow_os(job: str, members: list[Any]) -> None:
    """Wrap the functions of `os` that start a program or end this one without `subprocess` or `atexit`."""
    real_system, real_exit, real_execv, real_execve = os.system, os._exit, os.execv, os.execve

    def system(command: Any) -> int:
        starts_python(job, command)
        return real_system(command)

    def _exit(status: int) -> Any:
        try:
            for member in members:
                member.finish(is_done=not status)
        finally:
            real_exit(status)

    def replace_process(path: Any, argv: Any, env: Any = None) -> Any:
        # execvp tries every folder of PATH.
        exists = isinstance(path, int) or os.path.exists(path)
        given = os.environ if env is None else env
        if exists and (added := _followed(job, given, [path, *argv[1:]])):
            env = {**given, **added}
        leaving = members if exists else []
        try:
            for member in leaving:
                member.finish(is_done=False)
            return real_execv(path, argv) if env is None else real_execve(path, argv, env)
        finally:
            for member in leaving:
                member.resume()

    def posix_spawn(real: Callable[..., int]) -> Callable[..., int]:
        def spawn(path: Any, argv: Any, env: Any, **options: Any) -> int:
            given = os.environ if env is None else env
            return real(path, argv, {**given, **_followed(job, given, [path, *argv[1:]])}, **options)

        return spawn

    vars(os).update({name: posix_spawn(vars(os)[name]) for name in ("posix_spawn", "posix_spawnp") if name in vars(os)})
    # The other forms of exec and spawn call these two.
    vars(os).update(system=system, _exit=_exit, execv=replace_process, execve=replace_process)


def _follow_multiprocessing(job: str, util: Any) -> None:
    """Restore the job's variables before multiprocessing spawns, since the program may have changed them."""
    spawn = util.spawnv_passfds

    def spawn_followed(*arguments: Any) -> int:
        os.environ.update(environment(os.environ.get(VARIABLE, job), os.environ))
        return spawn(*arguments)

    util.spawnv_passfds = spawn_followed


class _ImportHook:
    """An import hook that runs an action in place of a module's first import, but not for a mere `find_spec`."""

    def __init__(self, actions: dict[str, Callable[[str], object]]) -> None:
        self.actions = actions

    def find_spec(self, name: str, path: Iterable[str] | None = None, target: object = None) -> Any:
        if name not in self.actions:
            return None
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path) for finder in others)), None)  # type: ignore[arg-type]
        if spec and spec.loader:
            spec.loader = _Loader(spec.loader, self.actions)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, real: Any, actions: dict[str, Callable[[str], object]]) -> None:
        self._real, self._actions = real, actions

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def exec_module(self, module: Any) -> None:
        name = module.__spec__.name
        action = self._actions.pop(name, None)
        module.__spec__.loader = module.__loader__ = self._real
        # Code that creates a module by hand goes on to use that very object.
        if action is None or sys.modules.get(name) is not module:
            return self._real.exec_module(module)
        # The import returns whatever is in sys.modules afterwards.
        del sys.modules[name]
        action(name)
        return None


def _begin(job: str) -> None:
    members: list[Any] = []
    listed = "".join(job.split(" ")[2:3])
    libraries = (*listed.split(","), *_OTHER_GPU_LIBRARIES)

    def join(name: str) -> None:
        for library in libraries:
            actions.pop(library, None)
        try:
            # A process that a server starts long after the job has ended must not get its emulator.
            if _tell(job):
                members.append(__import__("cudagraph_inspector.frontends.job_member", fromlist=["join"]).join(job))
        except Exception as error:
            lacks_us = isinstance(error, (ImportError, SyntaxError))
            cause = "the inspector is not installed for it" if lacks_us else f"the watch raised {type(error).__name__}"
            _note_unfollowed(job, cause)
        __import__(name)

    def after_import(follow: Callable[[str, Any], None]) -> Callable[[str], object]:
        return lambda name: follow(job, __import__(name, fromlist=["__name__"]))

    actions: dict[str, Callable[[str], object]] = dict.fromkeys(libraries, join)
    for name, follow in (("subprocess", _follow_subprocess), ("multiprocessing.util", _follow_multiprocessing)):
        if name in sys.modules:
            follow(job, sys.modules[name])
        else:
            actions[name] = after_import(follow)
    _follow_os(job, members)
    sys.meta_path.insert(0, _ImportHook(actions))
    # Registered before any handler of the program's, so it runs after them all.
    atexit.register(lambda: [member.finish(is_done=not hasattr(sys, "last_value")) for member in members])


if __name__ == "sitecustomize":
    sys.path[:] = [path for path in sys.path if path != _HERE]
    if os.environ.get(VARIABLE):
        _begin(os.environ[VARIABLE])
    # Run the `sitecustomize` that this file shadows, if there is one.
    _ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as _error:
        sys.modules[__name__] = _ours
        if _error.name != __name__:
            raise
