"""Made-up credentials, assembled at run time so that no scanner finds one in this repository."""

import random
import string


def make_token(length, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(length).choices(alphabet, k=length))


def make_private_key():
    body = "\n".join(make_token(length)[:64] for length in range(64, 84))
    return "-----BEGIN {0}-----\n{1}\n-----END {0}-----\n".format("OPENSSH PRIVATE KEY", body)


GITHUB_TOKEN = "ghp" + f"_{make_token(36)}"
