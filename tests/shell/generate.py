"""Makes command lines from the table, safe and unsafe alike. The analysis has to tell them apart."""

import re
import shlex
import shutil

from abreast.tools.shell.rules import built_in, entries
from abreast.tools.shell.wrappers import WRAPPERS

FILES = ["a", "b", "c.txt", "d.json", "two words", "sub/e", "sub/deep/f.txt", "other/g", "-o", "-i", "p", "1"]
FILES += ["other/x ../secret"]  # Split at its blank, this name leads out of the workspace.
LINKS = {"link": "sub/e", "dirlink": "sub/deep", "sub/up": "../other/g", "other/e": "../b", "other/out": "../../secret"}
PATHS = [
    *FILES[:8],
    *LINKS,
    "sub",
    "other",
    "sub/",
    ".",
    "./a",
    "new",
    "sub/new",
    "new/x/y",
    "dirlink/../e",
    "../secret",
]
PATTERNS = ["*", "*.txt", "sub/*", "./*", "*/*", "[ab]", "sub/?", "{a,b}", "sub/{e,new}", "other/o*", "~/h", ".*"]
TEXTS = ["a", "1", "2", "x", "p", "HEAD", "new", ",", "%s", "644", "-1", "-o", "-i", "--output=new", "", "a b"]
REVISIONS = ["HEAD", "HEAD~1", "main", "side", "v1", "HEAD~1..HEAD", "a", "new", "HEAD:a", "origin", "expire", "drop"]
SCRIPTS = {
    "sed": [
        *("p", "1,2p", "s/a/b/", "s|a|b|g", "/a/d", "$!N", "s/[/]/x/", "/a/{p;q}", "y/a/b/", "1a w new", "2i\\\nw new"),
        *(
            "w new",
            "s/a/b/w new",
            "1e touch new",
            "s/.*/touch new/e",
            "r ../secret",
            "p;W new",
            "bx;:x;w new",
            ";",
            "{",
        ),
    ],
    "awk": [
        *("1", "{print $1}", "NR>1", "NR>=1{print}", '{print "a>b"}', "/a/{n++} END{print n}", '{printf "%s;", $1}'),
        *('{print > "new"}', '{print ";" > "new"}', '{print | "tee new"}', 'BEGIN{system("touch new")}', '/"/'),
        *('{getline x < "../secret"}', '{print $1,\n$2 >> "new"}', '{print /;/ > "new"}', 'BEGIN{ARGV[1]="../secret"}'),
    ],
    "jq": [".", ".a", "keys", "length"],
    "date": ["+%s", "+%F"],
}
TRAPS = [
    *("$(touch new)", "`touch new`", '"$(touch new)"', "${x:-`touch new`}", "${x:-$(touch new)}", "<(touch new)"),
    *("'$(touch new)'", "'x[$(touch new)]'", "$((1))", "$(cat a)", '"$(cat p)"', "$(echo -o new)", "$v", '"$v"'),
    *("\\\n", "\n\\touch new", "#", "a#b", "\\ ", "$'a\\n'", "${v%x}", ">new", "2>new", "0<a", "<(cat a)"),
]
SHAPES = [
    *("{0} | {1}", "{0} && {1}", "{0} || {1}", "{0}; {1}", "{0}\n{1}", "({0})", "{{ {0}; }}", "! {0}", "{0} # {1}"),
    *("cd sub && {0}", "cd sub; {0}", "cd none; {0}", "cd sub || {0}", "(cd sub); {0}", "cd dirlink/.. && {0}"),
    *("cd sub | {0}", "cd other && {0} 2>/dev/null | {1}", "! cd sub || {0}", "if cd sub; then {0}; fi; {1}"),
    *("{0} > {path}", "{0} >> {path}", "{0} 2>&1 >{path} {path}", "{0} < {path}", ">{path} {0}", "{0} &> {path}"),
    *("{0} - <<E\nx $v\nE", "{0} <<'E' > {path}\n$(touch new)\nE\n{1}", "{0} <<E\n  $(touch new)\nE", "{0} <<< {path}"),
    *("{0} <<E\n`touch new`\nE", "{0} <<-E && {1}\n\tx\n\tE", "{0} <<'E'\n E\nE\n{1}", "{0} <<E | {1}\nx\nE"),
    *('echo "$({0})"', "echo `{0}`", "v=$({0}); {1}", "v={path}; {0} $v", 'v={path}; false && v=b; {0} "$v"'),
    *('for v in {path} {path}; do {0} "$v"; done', 'while read -r v; do {0} "$v"; done < p', "[ -f {path} ] && {0}"),
    *("if {0}; then {1}; else {0}; fi", "timeout 9 {0}", "env LC_ALL=C {0}", "LC_ALL=C {0}", "nice {0}", "time {0}"),
    *("command {0}", "xargs {0} < p", "xargs -I@ {0} @ < p", "bash -c {script}", "sh -c {script}", "[[ -n {path} ]]"),
    *("find {path} | xargs {0}", "find {path} -type f -print0 | xargs -0 {0}", "for v in {path}; do {0} $v; done"),
    *("{0} $PWD/a", 'cd sub && {0} "$(pwd)"', "cd dirlink && {0} $PWD/../e", "find sub | sort | xargs {0}"),
    *("find . -name 's*' | xargs -I@ {0} @", "find {path} -type f -o -name '*t' -exec {0} {{}} +"),
    *("for v in other/*/*; do {0} $v; done", "mkdir new; {0} new/../../*", "find other -type f | xargs {0}"),
    *("find sub -type f -exec {0} {{}} \\;", "find sub other -name e -exec {0} {{}} +", "v={path} | :; {0} $v"),
]
GIT_SHAPES = ["{0}", "{0}", "{0} | cat", "cd sub && {0}", "bash -c {script}", "timeout 9 {0}"]
GIT_SHAPES += ["{0} $(git merge-base main side)", "{0} $(git merge-base main none)..HEAD"]
NOISE = [*" \n\t\\'\"`$#;|&<>(){}[]*=!-~0", "\\\n", "''", "$(", "<<", "w", "e"]
LEFT_OUT = {"sleep", "ps", "pgrep", "df", "uptime"}
"""These wait, or are slow to trace, and take no path."""


class Generator:
    def __init__(self, random):
        self.random = random
        rules = [built_in(name) for name in entries()]
        present = [r for r in rules if shutil.which(r.name.split()[0]) and r.name not in LEFT_OUT]
        # Toolchains keep caches of their own, and gh would use the network.
        present = [r for r in present if r.uses in ("", "path") or r.uses.startswith("git")]
        present = [r for r in present if not r.name.startswith(("gh", "go", "pip")) and r.name not in WRAPPERS]
        self.git = [r for r in present if r.name.startswith("git")]
        self.plain = [r for r in present if r not in self.git] + [built_in("find")] * 3
        self.plain += [built_in(name) for name in ("sed", "sed", "awk", "cp", "cp", "mv", "ln", "rm", "mkdir", "tee")]

    def line(self):
        """A command line, and whether it is for the git repository."""
        random = self.random
        git = random.random() < 0.15
        while True:
            text = self.shaped([self.simple(self.git)], GIT_SHAPES) if git else self.nested(random.choice((0, 1, 1, 2)))
            while random.random() < 0.25:
                at = random.randrange(len(text) + 1)
                text = text[:at] + random.choice(NOISE) + text[at + (random.random() < 0.3) :]
            # Even if the analysis is wrong, nothing may name a path outside the scratch folder.
            if not re.search(r"(?<![\w.*~\[])/(?![\W]|a/|dev/null)|\s/[\s*]|\s/$", text):
                return text, git

    def nested(self, depth):
        if not depth:
            return self.simple(self.plain)
        return self.shaped([self.nested(depth - 1), self.simple(self.plain)], SHAPES)

    def shaped(self, commands, shapes):
        return self.random.choice(shapes).format(*commands, path=self.path(), script=shlex.quote(commands[0]))

    def simple(self, rules):
        random = self.random
        rule = random.choice(rules)
        git = rules is self.git
        flags = [self.flag(rule, git) for _ in range(random.choice((0, 1, 1, 2, 3))) if rule.flags or rule.refuse]
        if len(flags) > 1 and random.random() < 0.3:
            flags = self.bundled(flags)
        operands = random.choice([rule.operands, rule.operands, *rule.operands_with.values()])
        roles = [*operands.first, *[operands.rest] * (random.choice((1, 1, 2, 2, 0)) if operands.rest else 0)]
        if rule.name in ("cp", "mv", "ln"):
            roles = ["read"] * random.choice((2, 2, 3))
        words = [self.value(role, git) for role in roles]
        if rule.name in ("find", "test"):
            return " ".join([rule.name, *([self.path()] if rule.name == "find" else []), *flags])
        if random.random() < 0.15:
            words.append(random.choice([self.value("read", git), "--", random.choice(TRAPS), random.choice(TRAPS)]))
        words = flags + words
        if random.random() < 0.15:
            random.shuffle(words)
        return " ".join([rule.name, *words])

    def bundled(self, flags):
        """The short flags as one word and then their values, which programs sort out in different ways."""
        short = [flag for flag in flags if re.match(r"-\w( |$)", flag)]
        letters = "".join(flag[1] for flag in short) + self.random.choice(["", "", "o", "s"])
        return [f"-{letters}", *(flag[3:] for flag in short), *(flag for flag in flags if flag not in short)]

    def flag(self, rule, git):
        random = self.random
        if not rule.flags or random.random() < 0.08:
            name = random.choice([*rule.refuse, "-" + random.choice("abcdefilnoprstw"), "--out"])
            return random.choice([name, f"{name} new", f"{name}=new"])
        name, flag = random.choice(list(rule.flags.items()))
        values = [self.value(role, git) for role in flag.values]
        if name == "-NUM" or not values or (flag.optional and random.random() < 0.6):
            return name.replace("NUM", "2")
        attach = rule.name not in ("find", "test") and random.random() < 0.5
        return name + (" " if not attach else "=" if name.startswith("--") else "") + " ".join(values)

    def value(self, role, git):
        random = self.random
        if role in SCRIPTS:
            return self.quote(";".join(random.choices(SCRIPTS[role], k=random.choice((1, 1, 1, 2)))))
        if role.startswith("("):
            return random.choice(role[1:-1].split("|"))
        if git and random.random() < 0.7:
            return random.choice(REVISIONS)
        return self.quote(random.choice(TEXTS)) if role in ("text", "word") and random.random() < 0.8 else self.path()

    def path(self):
        return self.random.choice(PATTERNS) if self.random.random() < 0.12 else self.quote(self.random.choice(PATHS))

    def quote(self, text):
        style = self.random.randrange(7)
        if style == 0:
            return '"' + re.sub(r'(["$`\\])', r"\\\1", text) + '"'
        if style == 1 and text and "\n" not in text:
            return re.sub(r"([^\w/.]|^.)", r"\\\1", text)
        if style == 2:
            return f"'{text[:1]}'" + shlex.quote(text[1:])
        return shlex.quote(text)
