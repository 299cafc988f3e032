"""Run by test_deploying.py where only loopback exists: a cluster started by hand, and `serve deploy` on it."""

import os
import subprocess
import sys
from pathlib import Path

import yaml
from support.tiny import picture
from support.waiting import eventually

import dcbm


def main(workspace, folder):
    config = yaml.safe_load((Path(__file__).resolve().parents[2] / "serve" / "config.yaml").read_text())
    config["applications"][0]["args"]["workspace"] = workspace
    Path(folder, "config.yaml").write_text(yaml.safe_dump(config))
    start = ["ray", "start", "--head", "--node-ip-address=127.0.0.1", "--num-cpus=2"]
    subprocess.run(start, env=os.environ | {"DCBM_TOKEN": "secret"}, check=True, stdout=subprocess.DEVNULL)

    deploy = ["serve", "deploy", f"{folder}/config.yaml"]
    eventually(lambda: subprocess.run(deploy, capture_output=True).returncode == 0, every=2)
    client = dcbm.Client("http://127.0.0.1:8000", token="secret", timeout=20)
    eventually(client.ready, 300, every=1)
    print("deployed:", client.intervene(picture("green"), {"bar": True}).label)
    try:
        dcbm.Client(client.url).models()
    except dcbm.DCBMError as error:
        print("without the token:", error.status)


if __name__ == "__main__":
    main(*sys.argv[1:])
