"""The lab's Kubernetes cluster, as tests and benchmarks use it. See scripts/README.md."""

import itertools
import json
import os
import subprocess
from pathlib import Path

from support.lab.labs import exported, script

ROLE = Path(__file__).resolve().parents[3] / "docs/sites/role.yaml"


class Kube:
    """Three nodes with two GPUs each. `image` has Python and bash, and `minimal_image` neither."""

    def __init__(self):
        script("k8s.sh", "up", "3")
        found = exported("k8s.sh")
        self.nodes = ["node1", "node2", "node3"]
        self.image, self.minimal_image = found["LAB_IMAGE"], found["LAB_IMAGE_MINIMAL"]
        self.folder = Path(found["KUBECONFIG"]).parent
        self.environment = {
            "PATH": f"{self.folder / 'bin'}:{os.environ['PATH']}",
            "KUBECONFIG": found["KUBECONFIG"],
            "KUBECACHEDIR": found["KUBECACHEDIR"],
        }
        self._names = (f"test-{os.urandom(2).hex()}-{number}" for number in itertools.count(1))

    def down(self):
        script("k8s.sh", "down")

    def kubectl(self, *words, stdin=""):
        """As the administrator."""
        environment = {**os.environ, **self.environment}
        done = subprocess.run(["kubectl", *words], input=stdin, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, f"kubectl {' '.join(words)}: {done.stderr}"
        return done.stdout

    def namespace(self):
        return Namespace(self, next(self._names))


class Namespace:
    """A fresh one. With `environment`, kubectl works in it as a service account that has only the documented Role."""

    def __init__(self, kube, name):
        self.kube, self.name = kube, name
        objects = [("Namespace", name), ("ServiceAccount", "benchyard")]
        made = "".join(f"{{apiVersion: v1, kind: {kind}, metadata: {{name: {each}}}}}\n---\n" for kind, each in objects)
        self.kubectl("create", "--validate=false", "-f", "-", stdin=f"---\n{made}{ROLE.read_text()}")
        config = json.loads(kube.kubectl("config", "view", "--output=json"))
        config["users"] = [{"name": "user", "user": {"token": self.kubectl("create", "token", "benchyard").strip()}}]
        config["contexts"][0]["context"] |= {"user": "user", "namespace": name}
        self.kubeconfig = kube.folder / f"{name}.kubeconfig"
        self.kubeconfig.touch(0o600)
        self.kubeconfig.write_text(json.dumps(config))
        self.environment = {**kube.environment, "KUBECONFIG": str(self.kubeconfig)}

    def kubectl(self, *words, stdin=""):
        """As the administrator."""
        return self.kube.kubectl(f"--namespace={self.name}", *words, stdin=stdin)

    def get(self, kinds, *words):
        return json.loads(self.kubectl("get", kinds, *words, "--output=json"))["items"]

    def left(self):
        """Its Jobs, pods and Services, as in pod/NAME."""
        return self.kubectl("get", "jobs,pods,services", "--output=name").split()

    def delete(self):
        self.kube.kubectl("delete", "namespace", self.name, "--wait=false")
