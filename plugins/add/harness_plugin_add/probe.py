"""A program that loads the plugins and their rules, and prints what is wrong as a line of JSON."""

import json

from harness_host import Profile, SetupError, Verifier

if __name__ == "__main__":
    host = Profile().host
    problems = list(host.problems)
    try:
        if not problems:
            for rule in Verifier(host=host):
                if compile_rule := getattr(rule, "compile", None):  # a declared rule puts this off until it is used
                    compile_rule()
    except SetupError as error:
        problems.append(str(error))
    print(f"\n{json.dumps(problems)}")
