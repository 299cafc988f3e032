"""Run by test_deploying.py where only loopback exists: a running Serve, with dcbm's dependencies and no dcbm."""

import os
import subprocess
import sys
from pathlib import Path

from support.service import ServeProcess
from support.tiny import picture

import dcbm

# A development install is a finder that a .pth file adds, and this runs after those.
WITHOUT_DCBM = "import sys\nsys.meta_path[:] = [each for each in sys.meta_path if 'dcbm' not in repr(each)]\n"
ADDRESS = "127.0.0.1:6379"
START_SERVE = f"import ray, ray.serve; ray.init('{ADDRESS}'); ray.serve.start(http_options={{'host': '0.0.0.0'}})"


def main(workspace, folder):
    os.chdir(folder)
    Path("sitecustomize.py").write_text(WITHOUT_DCBM)
    bare = os.environ | {"PYTHONPATH": folder, "DCBM_TOKEN": "the nodes' own"}
    print("installed:", not subprocess.run([sys.executable, "-c", "import dcbm"], env=bare).returncode)
    start = ["ray", "start", "--head", "--node-ip-address=127.0.0.1", "--num-cpus=2", "--include-dashboard=false"]
    subprocess.run(start, env=bare, check=True, stdout=subprocess.DEVNULL)
    subprocess.run([sys.executable, "-c", START_SERVE], env=bare, check=True, stdout=subprocess.DEVNULL)
    with ServeProcess(workspace, "--address", ADDRESS, token="another") as service:
        print("served:", service.url, dcbm.Client(service.url, token="another").predict(picture("blue")).label)
    cluster = subprocess.run(["ray", "health-check", "--address", ADDRESS], capture_output=True)
    print("left:", service.process.returncode, cluster.returncode)


if __name__ == "__main__":
    main(*sys.argv[1:])
