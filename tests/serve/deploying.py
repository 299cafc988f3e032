"""Run by test_deploying.py where only loopback exists: a cluster started by hand, and the service put on it twice."""

import os
import subprocess
import sys
from pathlib import Path

import yaml
from support.service import ServeProcess
from support.tiny import picture
from support.waiting import eventually

import dcbm

ADDRESS = "127.0.0.1:6379"


def output(*command):
    return subprocess.run(command, capture_output=True, text=True)


def main(workspace, folder):
    config = yaml.safe_load((Path(__file__).resolve().parents[2] / "serve" / "config.yaml").read_text())
    config["applications"][0]["args"]["workspace"] = workspace
    Path(folder, "config.yaml").write_text(yaml.safe_dump(config))
    start = ["ray", "start", "--head", "--node-ip-address=127.0.0.1", "--num-cpus=2"]
    subprocess.run(start, env=os.environ | {"DCBM_TOKEN": "secret"}, check=True, stdout=subprocess.DEVNULL)

    eventually(lambda: output("serve", "deploy", f"{folder}/config.yaml").returncode == 0, every=2)
    client = dcbm.Client("http://127.0.0.1:8000", token="secret", timeout=20)
    eventually(client.ready, 300, every=1)
    print("deployed:", client.intervene(picture("green"), {"bar": True}).label)
    try:
        dcbm.Client(client.url).models()
    except dcbm.DCBMError as error:
        print("without the token:", error.status)

    config["applications"] = []
    Path(folder, "config.yaml").write_text(yaml.safe_dump(config))
    output("serve", "deploy", f"{folder}/config.yaml").check_returncode()
    eventually(lambda: "applications: {}" in output("serve", "status").stdout, every=2)
    with ServeProcess(workspace, "--address", ADDRESS, token="another") as joined:
        print("joined:", joined.url, dcbm.Client(joined.url, token="another").predict(picture("blue")).label)
    print("left:", joined.process.returncode, output("ray", "health-check", "--address", ADDRESS).returncode)


if __name__ == "__main__":
    main(*sys.argv[1:])
