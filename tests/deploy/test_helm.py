"""The chart, judged by Helm and by a real Kubernetes API server with no nodes."""

import base64
import json
import secrets
import ssl
import urllib.request
from types import SimpleNamespace

import pytest

from tests import stand_in
from tests.deploy.tools import ROOT, attempt, helm, output, render, running
from tests.processes import Process, fetch, free_port, is_listening
from tests.programs import need
from worldserve_client import AccessDeniedError, Client

pytestmark = pytest.mark.slow

EVERYTHING = {
    "imagePullSecrets": [{"name": "registry"}],
    "replicas": {
        "autoscaling": {"enabled": True},
        "rollingUpdate": {"maxSurge": 0, "maxUnavailable": "10%"},
        "modelCache": {"persistentVolumeClaim": {"claimName": "models"}},
        "env": [{"name": "WORLDSERVE_MAX_SESSIONS", "value": "28"}],
        "volumes": [{"name": "worlds", "persistentVolumeClaim": {"claimName": "worlds"}}],
        "volumeMounts": [{"name": "worlds", "mountPath": "/checkpoints"}],
        "nodeSelector": {"pool": "gpu"},
        "runtimeClassName": "nvidia",
    },
    "gateways": {"autoscaling": {"enabled": True}, "server": "balancer:50051"},
    "ingress": {
        "host": "play.example.com",
        "tlsSecret": "certificate",
        "className": "haproxy",
        "grpcAnnotations": {"haproxy.org/server-proto": "h2"},
    },
    "monitoring": {"enabled": True, "labels": {"release": "prometheus"}},
}
CHOICES = {
    "defaults": {},
    "everything": EVERYTHING,
    "open-on-cpus": {
        "access": {"open": True},
        "replicas": {"device": "cpu"},
        "monitoring": {"enabled": True},
    },
    "own-secret-and-a-name-as-long-as-helm-lets-a-name-be": {"access": {"existingSecret": "mine"}},
}


def pod(deployment):
    return deployment["spec"]["template"]["spec"]


@pytest.mark.parametrize("choice", CHOICES)
def test_lint(choice):
    assert "0 chart(s) failed" in helm("lint", "--strict", values=CHOICES[choice])


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"image": ""}, "set image"),
        ({"replicas": {"device": "auto"}}, "device"),
        ({"replicas": {"cuont": 3}}, "cuont"),
        ({"replicas": {"autoscaling": {"enabled": True}}}, "needs monitoring"),
        ({"ingress": {"host": "play.example.com"}}, "tlsSecret"),
        ({"access": {"open": True, "existingSecret": "mine"}}, "contradict"),
    ],
)
def test_bad_values_are_refused(values, complaint):
    result = helm("template", "game", values=values, run=attempt)
    assert result.returncode == 1 and complaint in result.stderr


def test_by_default_a_replica_has_one_gpu_and_nothing_is_public():
    objects = render()
    (server,), (gateway,) = (
        pod(objects[f"Deployment/{name}"])["containers"] for name in ("replicas", "gateways")
    )
    assert server["resources"]["limits"] == {"nvidia.com/gpu": 1}
    assert {"name": "WORLDSERVE_DEVICE", "value": "cuda"} in server["env"]
    assert "limits" not in gateway["resources"]
    assert not [name for name in objects if name.startswith("Ingress")]
    assert not [o for o in objects.values() if o["kind"] == "Service" and "type" in o["spec"]]


def test_a_pod_has_time_to_drain():
    spec = pod(render(unlistSeconds=20, replicas={"graceSeconds": 60})["Deployment/replicas"])
    (server,) = spec["containers"]
    assert server["lifecycle"]["preStop"]["exec"]["command"] == ["sleep", "20"]
    assert {"name": "WORLDSERVE_GRACE_SECONDS", "value": "60"} in server["env"]
    assert spec["terminationGracePeriodSeconds"] > 20 + 60 + 4


def test_the_objects_find_each_other():
    objects = render(**EVERYTHING)
    for name in ("replicas", "gateways"):
        deployment = objects[f"Deployment/{name}"]
        labels = deployment["spec"]["template"]["metadata"]["labels"]
        service = objects[f"Service/{name}"]["spec"]
        assert service["selector"] == labels
        ports = {port["name"] for port in pod(deployment)["containers"][0]["ports"]}
        assert {port["targetPort"] for port in service["ports"]} == ports
        assert objects[f"PodDisruptionBudget/{name}"]["spec"]["selector"]["matchLabels"] == labels
        scaled = objects[f"HorizontalPodAutoscaler/{name}"]["spec"]["scaleTargetRef"]["name"]
        assert scaled == deployment["metadata"]["name"] and "replicas" not in deployment["spec"]
    monitor = objects["ServiceMonitor/monitoring"]["spec"]
    assert monitor["selector"]["matchLabels"] == objects["Service/replicas"]["metadata"]["labels"]
    credentials = monitor["endpoints"][0]["authorization"]["credentials"]
    assert credentials == {"name": objects["Secret/token"]["metadata"]["name"], "key": "token"}
    services = {o["metadata"]["name"]: key for key, o in objects.items() if o["kind"] == "Service"}
    assert {
        path["path"]: services[path["backend"]["service"]["name"]]
        for part in ("page", "grpc")
        for path in objects[f"Ingress/{part}"]["spec"]["rules"][0]["http"]["paths"]
    } == {
        "/": "Service/gateways",
        "/metrics": "Service/nowhere",
        "/worldserve.v1.WorldService/Describe": "Service/replicas",
        "/worldserve.v1.WorldService/Play": "Service/replicas",
    }


def test_nginx_does_not_limit_a_streams_size_whatever_else_is_annotated():
    ingress = {"host": "play.example.com", "tlsSecret": "tls", "grpcAnnotations": {"mine": "kept"}}
    annotations = render(ingress=ingress)["Ingress/grpc"]["metadata"]["annotations"]
    assert annotations["nginx.ingress.kubernetes.io/proxy-body-size"] == "0"
    assert annotations["nginx.ingress.kubernetes.io/backend-protocol"] == "GRPC"
    assert annotations["mine"] == "kept"


def test_the_containers_commands_start_and_pass_their_probes():
    objects = render(replicas={"device": "cpu"})
    token = base64.b64decode(objects["Secret/token"]["data"]["token"]).decode()

    def start(name, **overrides):
        (container,) = pod(objects[f"Deployment/{name}"])["containers"]
        variables = {
            variable["name"]: variable.get("value", token) for variable in container["env"]
        }
        assert overrides.keys() <= variables.keys()
        variables |= {"WORLDSERVE_PORT": "0", "WORLDSERVE_GRPC_PORT": "0"} | overrides
        probes = [container[f"{kind}Probe"] for kind in ("startup", "readiness", "liveness")]
        process = Process([*stand_in.PROGRAM, *container["args"]], variables, ROOT)
        return process, [probe["httpGet"]["path"][1:] for probe in probes]

    replica, replica_probes = start("replicas")
    with replica:
        gateway, gateway_probes = start("gateways", WORLDSERVE_SERVER=replica.address)
        with gateway:
            urls = [replica.url + path for path in replica_probes]
            urls += [gateway.url + path for path in [*gateway_probes, "readyz"]]
            assert {fetch(url)[0] for url in urls} == {200}
        with Client(replica.address, token=token) as client:
            assert client.open().step().index == 1
        with Client(replica.address) as stranger, pytest.raises(AccessDeniedError):
            stranger.open()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder, token = tmp_path_factory.mktemp("cluster"), secrets.token_hex()
    store_port, port = free_port(), free_port()
    store, peer = f"http://127.0.0.1:{store_port}", f"http://127.0.0.1:{free_port()}"
    url, certificate = f"https://127.0.0.1:{port}", folder / "apiserver.crt"
    etcd = (
        *(need("etcd"), f"--data-dir={folder}/etcd", f"--initial-cluster=default={peer}"),
        *(f"--listen-client-urls={store}", f"--advertise-client-urls={store}"),
        *(f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"),
    )
    api_server = (
        *(need("kube-apiserver"), f"--etcd-servers={store}", f"--cert-dir={folder}"),
        *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", f"--secure-port={port}"),
        *("--endpoint-reconciler-type=none", "--service-cluster-ip-range=192.0.2.0/24"),
        *(f"--token-auth-file={folder}/tokens", "--authorization-mode=RBAC"),
        f"--service-account-issuer={url}",
        f"--service-account-key-file={folder}/key",
        f"--service-account-signing-key-file={folder}/key",
    )
    output(need("openssl"), "genrsa", "-out", folder / "key", 2048)
    (folder / "tokens").write_text(f"{token},test,test,system:masters\n")
    config = {
        "clusters": [
            {"name": "test", "cluster": {"server": url, "certificate-authority": str(certificate)}}
        ],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (folder / "config").write_text(json.dumps(config))
    (folder / "config").chmod(0o600)

    def call(path, body=None):
        """Fails on any warning, such as of an unknown field, an old API or an unsafe pod."""
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        request = urllib.request.Request(url + path, body and json.dumps(body).encode(), headers)
        context = ssl.create_default_context(cafile=certificate)
        with urllib.request.urlopen(request, timeout=30, context=context) as response:
            assert not response.headers.get_all("Warning")
            return response.read()

    with (
        running(*etcd, log=folder / "etcd.log", ready=lambda: is_listening(store_port)),
        running(*api_server, log=folder / "api.log", ready=lambda: call("/readyz")),
    ):
        labels = {"pod-security.kubernetes.io/warn": "restricted"}
        call("/api/v1/namespaces", {"metadata": {"name": "play", "labels": labels}})
        yield SimpleNamespace(call=call, flags=("--kubeconfig", folder / "config", "-n", "play"))


def create(cluster, item):
    version, kind = item["apiVersion"], item["kind"].lower()
    group = f"/apis/{version}" if "/" in version else f"/api/{version}"
    plural = kind + ("es" if kind.endswith("s") else "s")
    return json.loads(cluster.call(f"{group}/namespaces/play/{plural}?dryRun=All", item))


@pytest.mark.parametrize("choice", CHOICES)
def test_kubernetes_accepts_every_object_of_its_own_kinds_without_a_warning(cluster, choice):
    for item in render(choice, **CHOICES[choice]).values():
        if not item["apiVersion"].startswith("monitoring.coreos.com/"):
            assert create(cluster, item)["metadata"]["name"] == item["metadata"]["name"]


@pytest.mark.parametrize("mistake", [{"nodeSelecter": {}}, {"hostPID": True}])
def test_kubernetes_would_notice_a_mistake(cluster, mistake):
    deployment = render()["Deployment/replicas"]
    pod(deployment).update(mistake)
    with pytest.raises(AssertionError, match=next(iter(mistake))):
        create(cluster, deployment)


def test_an_upgrade_keeps_the_generated_token(cluster):
    def token():
        secret = cluster.call("/api/v1/namespaces/play/secrets/kept-worldserve")
        return base64.b64decode(json.loads(secret)["data"]["token"]).decode()

    notes = helm("install", "kept", *cluster.flags)
    first = token()
    helm("upgrade", "kept", *cluster.flags, values={"image": "registry.example/worldserve:2"})
    assert token() == first and len(first) == 40 and first not in notes
