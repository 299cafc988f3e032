"""What benchmarks/serving.py compares the service with. Each runs in a process of its own until SIGTERM."""

import os
import signal
import sys


def plain_fastapi(port: str, workspace: str, model: str, threads: str) -> None:
    """The wrapper that one would write in five minutes: requests run side by side on FastAPI's threads."""
    import torch
    import uvicorn
    from fastapi import FastAPI, UploadFile

    import dcbm
    from dcbm.answers import Prediction

    torch.set_num_threads(int(threads))
    predictor, app = dcbm.load(model, workspace=workspace), FastAPI()
    predictor.backbone.eval()

    @app.post("/")
    def predict(image: UploadFile) -> Prediction:
        return predictor.predict(image.file.read())

    uvicorn.run(app, port=int(port), log_level="warning")


def empty_handler(port: str) -> None:
    """Ray Serve as it comes, doing nothing."""
    os.environ.update(RAY_SERVE_THROUGHPUT_OPTIMIZED="0", RAY_SERVE_ENABLE_HA_PROXY="0")
    from dcbm.cluster import ray_session

    with ray_session():
        from ray import serve

        @serve.deployment
        class Empty:
            async def __call__(self) -> str:
                return ""

        serve.start(http_options={"host": "127.0.0.1", "port": int(port)})
        serve.run(Empty.bind())
        signal.pause()


if __name__ == "__main__":
    {"plain_fastapi": plain_fastapi, "empty_handler": empty_handler}[sys.argv[1]](*sys.argv[2:])
