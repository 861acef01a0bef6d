#!/usr/bin/env python3
"""Prints an OCI image layout as a tar, which `docker load` also takes. Its arguments are the binary, its version and the architecture."""

import gzip
import hashlib
import io
import json
import os
import sys
import tarfile
from datetime import datetime, timezone
from pathlib import Path

MEDIA_TYPE = "application/vnd.oci.image."
TIME = int(os.environ["SOURCE_DATE_EPOCH"])
SECOND = 10**9


def tar(files: dict[str, bytes], mode: int) -> bytes:
    """A name that ends in a slash is a directory."""
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mtime, member.mode = len(content), TIME, mode
            member.type = tarfile.DIRTYPE if name.endswith("/") else tarfile.REGTYPE
            archive.addfile(member, io.BytesIO(content))
    return output.getvalue()


def digest(content: bytes) -> str:
    return "sha256:" + hashlib.sha256(content).hexdigest()


def blob_path(content: bytes) -> str:
    return "blobs/" + digest(content).replace(":", "/")


def descriptor(kind: str, content: bytes) -> dict[str, object]:
    return {"mediaType": MEDIA_TYPE + kind, "digest": digest(content), "size": len(content)}


def encode(value: object) -> bytes:
    return json.dumps(value).encode()


def main(binary: str, version: str, architecture: str) -> None:
    root = tar({"pooled-static": Path(binary).read_bytes(), "srv/": b""}, 0o755)
    layer = gzip.compress(root, mtime=0)
    config = encode({
        "created": datetime.fromtimestamp(TIME, timezone.utc).isoformat(),
        "architecture": architecture,
        "os": "linux",
        "config": {
            "User": "65532:65532",
            # Variables, so that they stay when arguments are given.
            "Env": ["POOLED_STATIC_LISTEN=:8080", "POOLED_STATIC_ADMIN=127.0.0.1:9090"],
            "WorkingDir": "/srv",
            "Entrypoint": ["/pooled-static"],
            "ExposedPorts": {"8080/tcp": {}, "8080/udp": {}},
            "Healthcheck": {"Test": ["CMD", "/pooled-static", "healthcheck"], "Interval": 10 * SECOND, "Timeout": 5 * SECOND},
        },
        "rootfs": {"type": "layers", "diff_ids": [digest(root)]},
    })
    manifest = encode({
        "schemaVersion": 2,
        "mediaType": MEDIA_TYPE + "manifest.v1+json",
        "config": descriptor("config.v1+json", config),
        "layers": [descriptor("layer.v1.tar+gzip", layer)],
    })
    tag = f"pooled-static:{version}"
    names = {"org.opencontainers.image.ref.name": version, "io.containerd.image.name": tag}
    files = {
        "oci-layout": encode({"imageLayoutVersion": "1.0.0"}),
        "index.json": encode({"schemaVersion": 2, "manifests": [descriptor("manifest.v1+json", manifest) | {"annotations": names}]}),
        "manifest.json": encode([{"Config": blob_path(config), "RepoTags": [tag], "Layers": [blob_path(layer)]}]),
    }
    sys.stdout.buffer.write(tar(files | {blob_path(blob): blob for blob in (layer, config, manifest)}, 0o644))


if __name__ == "__main__":
    main(*sys.argv[1:])
