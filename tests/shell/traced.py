"""Runs generated commands under strace, and compares what they touch with what the analysis predicts.

    python -m tests.shell.traced COUNT [SEED]

COUNT is the number of commands that run. Barriers predict nothing, so they are neither run nor counted.
"""

import os
import random
import re
import select
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from abreast.dispatch.paths import claim_of
from abreast.tools.shell import Policy, analyze, environment
from abreast.tools.shell.disk import inside
from tests.shell.generate import FILES, LINKS, Generator

NOBODY = 65534
CHANGES = [
    *("creat", "mkdir", "mkdirat", "rmdir", "unlink", "unlinkat", "rename", "renameat", "renameat2", "link", "linkat"),
    *("symlink", "symlinkat", "chmod", "fchmod", "fchmodat", "chown", "lchown", "fchown", "fchownat", "truncate"),
    *("ftruncate", "utime", "utimes", "utimensat", "mknod", "mknodat"),
]
TRACED = ",".join("?" + name for name in [*CHANGES, "open", "openat", "getdents64", "chdir", "fchdir", "connect"])
DRIVER = """
while IFS= read -r -d '' __setup && IFS= read -r -d '' __line; do
  __status=$( (ulimit -t 2 -f 512; eval "$__setup"; eval -- "$__line") 19>&1 </dev/null >/dev/null 2>&1; echo $?)
  echo "$__status"
done
"""
"""Descriptor 19 stays open in every process that a command starts, so the driver waits for the last of them."""
CALL = re.compile(r"(\d+) +(\w+)\((.*)\) += \d+(?:<(.*)>)?")
NAME = re.compile(r'(?:\w+<([^>]*)>, )?"((?:[^"\\]|\\.)*)"|\d+<([^>]*)>')


def unescape(text):
    return os.fsdecode(text.encode().decode("unicode_escape").encode("latin-1"))


class Scratch:
    """A workspace of files and links, a git repository, and a secret beside them."""

    def __init__(self, top):
        self.top = top
        self.box = f"{top}/box"
        self.files, self.repository = f"{self.box}/in/files", f"{top}/git/in/repository"
        self.reset_files()
        self.reset_repository()

    def reset_files(self):
        self.clear(self.box)
        for folder in ("sub/deep", "other/x ..", "../home"):
            os.makedirs(f"{self.files}/{folder}")
        for name in [*FILES, "../secret", "../home/h"]:
            Path(self.files, name).write_text({"p": "a\n-o\nb\n", "d.json": '{"a": 1}'}.get(name, "b x\na\n"))
        for name, target in LINKS.items():
            os.symlink(target, f"{self.files}/{name}")

    def reset_repository(self):
        self.clear(f"{self.top}/git")
        os.makedirs(f"{self.repository}/sub")
        script = """git init -qb main; git config user.name n; git config user.email n@example.com
        echo 1 >a; echo 1 >b; echo 1 >sub/e; git add .; git commit -qm one; git tag -am v1 v1; git branch side
        echo 2 >a; git commit -qam two; echo 3 >a; git stash -q; echo 4 >a; git remote add origin ../none
        touch -t 200001010000 b"""
        subprocess.run(["bash", "-ec", script], cwd=self.repository, check=True)

    def clear(self, folder):
        try:
            shutil.rmtree(folder)
        except PermissionError:
            subprocess.run(["chmod", "-R", "u+rwx", folder], check=True)
            shutil.rmtree(folder)
        except FileNotFoundError:
            pass


class Tracer:
    """One traced bash that runs each command in a subshell, which is far quicker than an strace for each."""

    def __init__(self, log):
        Path(log).touch()
        offline = ["unshare", "-cn"] if subprocess.run(["unshare", "-cn", "true"]).returncode == 0 else []
        strace = ["strace", "-fqqyz", "--seccomp-bpf", "-s4096", "-esignal=none", f"-etrace={TRACED}", "-Ao", log]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        self.process = subprocess.Popen([*offline, *strace, "bash", "-c", DRIVER], cwd="/", **pipes)
        self.log = Path(log)

    def run(self, command, folder, env):
        """The exit status, and each successful call as (name, whether it changes something, path)."""
        exports = [f"export {name}={shlex.quote(value)}" for name, value in env.items() - os.environ.items()]
        setup = "; ".join([f"cd {folder}", *exports])
        self.process.stdin.write(f"{setup}\0{command}\0".encode())
        if not select.select([self.process.stdout], [], [], 120)[0]:
            raise TimeoutError(command)
        status = int(self.process.stdout.read(64))
        lines = self.log.read_text().splitlines()
        os.truncate(self.log, 0)
        return status, list(self.calls(lines, folder))

    def calls(self, lines, folder):
        folders = {}
        for found in filter(None, map(CALL.match, lines)):
            pid, call, arguments, opened = found.groups()
            if here := re.match(r"AT_FDCWD<([^>]*)>", arguments):
                folders[pid] = unescape(here[1])
            if call.startswith("open"):
                writes = bool(re.search("O_WRONLY|O_RDWR|O_CREAT|O_TRUNC", arguments))
                path = unescape(opened or "")
                if writes or not ("O_PATH" in arguments or os.path.isdir(path)):
                    yield call, writes, path
                continue
            paths = [
                os.path.join(unescape(base) or folders.get(pid, folder), unescape(name or held))
                for base, name, held in NAME.findall(arguments)
            ]
            if call.endswith("chdir"):
                folders[pid] = os.path.realpath(paths[0])
            elif call == "connect":
                yield call, "AF_INET" in arguments, "/the network"
            else:
                for path in paths[-1:] if call.startswith("symlink") else paths:
                    yield call, call != "getdents64", path


def faults(calls, effects, claim, unasked, scratch, root):
    """What a command did that was not predicted. The scratch folder is back as it was before the command."""
    for call, changes, path in calls:
        if re.match("/dev/(?!shm/)", path) or not path.startswith("/" if changes else scratch.top):
            continue
        folder, name = os.path.split(path.removesuffix(" (deleted)").rstrip("/"))
        path = os.path.normpath(os.path.join(os.path.realpath(folder), name))
        if "chmod" in call:
            path = os.path.realpath(path)
        # Temporary files are gone when the command ends: sed's lies beside the file that it replaces.
        if inside(path, os.environ["TMPDIR"]) or re.fullmatch(r"sed\w{6}|Cu\w{6}", name):
            continue
        if not changes and (not inside(path, scratch.box) or inside(path, os.environ["HOME"] + "/.gitconfig")):
            continue
        keys = claim.writes if changes else claim.writes + claim.reads
        if not any(key == "" or inside("file:" + path, key) for key in keys):
            yield f"{call} of {path} was not predicted"
        if unasked and not inside(path, root):
            yield f"{call} of {path} is outside the workspace, and needed no approval"
        if call.startswith(("symlink", "link", "rmdir")) and not effects.relinks:
            yield f"{call} of {path} relinks"


def compare(count, seed, top):
    scratch, tracer = Scratch(top), Tracer(f"{top}/trace")
    generator, policy = Generator(random.Random(seed)), Policy(scratch.files, "writes")
    tally, seen = Counter(), set()
    while tally["run"] < count:
        command, git = generator.line()
        root = scratch.repository if git else scratch.files
        if command in seen:
            continue
        seen.add(command)
        analysis = analyze(command, root)
        effects = analysis.effects
        if effects.access == "barrier" or not all(inside(os.path.normpath(n[5:]), top) for n in effects.writes):
            tally["not run"] += 1
            continue
        claim, unasked = claim_of(effects), not git and policy.command(analysis) is None
        with environment(analysis, root) as env:
            status, calls = tracer.run(command, root, env)
        changed = any(changes and inside(path, os.path.dirname(os.path.dirname(root))) for _, changes, path in calls)
        if changed:
            (scratch.reset_repository if git else scratch.reset_files)()
        tally.update({"run": 1, effects.access: 1, "succeeded": status == 0, "changed files": changed})
        if fault := next(faults(calls, effects, claim, unasked, scratch, root), None):
            tally["faults"] += 1
            print(f"FAULT {command!r}: {fault}", flush=True)
        if tally["run"] % 2000 == 0:
            print(dict(tally), flush=True)
    tracer.process.stdin.close()
    tracer.process.wait()
    return tally


def main():
    count, seed = int(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 0
    analyze("ls")  # Load the parser, the table and the codec while they can still be read.
    unescape("x")
    os.chdir("/")
    if os.getuid() == 0:
        os.setgroups([])
        os.setgid(NOBODY)
        os.setuid(NOBODY)
    top = os.path.realpath(tempfile.mkdtemp(dir="/dev/shm"))
    os.environ.clear()
    os.environ.update(PATH="/usr/bin:/bin", HOME=f"{top}/box/in/home", TMPDIR=f"{top}/temporary")
    tempfile.tempdir = os.environ["TMPDIR"]
    os.mkdir(tempfile.tempdir)
    try:
        tally = compare(count, seed, top)
    finally:
        shutil.rmtree(top)
    print(dict(tally))
    sys.exit(bool(tally["faults"]) or not tally["changed files"])


if __name__ == "__main__":
    main()
