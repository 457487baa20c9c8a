"""A Hub on loopback that takes uploads to model repositories, through Git LFS for npz files."""

import base64
import hashlib
import json
import re
from urllib.parse import unquote, urlsplit

from loopback import Handler, Loopback, entry_of

TOKEN = "hf_loopback_secret"


class WritableHub(Loopback):
    def __init__(self):
        super().__init__()
        self.RequestHandlerClass = _Handler
        self.private, self.large_files = {}, {}

    def environment(self, home):
        return {
            "HF_ENDPOINT": self.url,
            "HF_HOME": str(home),
            "HF_HUB_CACHE": str(home / "hub"),
            "HF_TOKEN": TOKEN,
            "HF_HUB_DISABLE_XET": "1",
        }

    def files_of(self, repo):
        return self.commits[self.branches[repo, "main"]]


class _Handler(Handler):
    def do_GET(self):  # noqa: N802 (http.server calls it by this name)
        hub, path = self.server, unquote(urlsplit(self.path).path)
        if self.headers.get("Authorization") != f"Bearer {TOKEN}":
            return self._send(401)
        if found := re.fullmatch(r"/api/models/([^/]+/[^/]+)(?:/revision/\w+)?", path):
            repo = found[1]
            siblings = [{"rfilename": name} for name in hub.files_of(repo)]
            facts = {"id": repo, "sha": hub.branches[repo, "main"], "siblings": siblings}
            return self._json({**facts, "private": hub.private.get(repo, False)})
        if found := re.fullmatch(
            r"(?:/api/models)?/([^/]+/[^/]+)/(resolve|tree)/(\w+)/?(.*)", path
        ):
            return self._hub(*found.groups())
        return self._send(404)

    def do_PUT(self):  # noqa: N802 (http.server calls it by this name)
        data = self._body()
        self.server.large_files[hashlib.sha256(data).hexdigest()] = data
        self._send(200)

    def do_POST(self):  # noqa: N802 (http.server calls it by this name)
        hub, path, body = self.server, urlsplit(self.path).path, self._body()
        if self.headers.get("Authorization") != f"Bearer {TOKEN}":
            return self._send(401)
        if path == "/api/validate-yaml":
            return self._json({"errors": [], "warnings": []})
        if path == "/api/repos/create":
            return self._create(json.loads(body))
        if path.endswith(".git/info/lfs/objects/batch"):
            upload = {"actions": {"upload": {"href": f"{hub.url}/upload"}}}
            return self._json({"objects": [o | upload for o in json.loads(body)["objects"]]})
        repo, route = re.fullmatch(r"/api/models/(.+)/(preupload|commit)/main", path).groups()
        if route == "commit":
            return self._commit(repo, [json.loads(line) for line in body.splitlines()])
        names = [file["path"] for file in json.loads(body)["files"]]
        return self._json({"files": [self._mode(hub.files_of(repo), name) for name in names]})

    def _body(self):
        return self.rfile.read(int(self.headers["Content-Length"]))

    def _create(self, asked):
        hub, repo = self.server, f"{asked['organization']}/{asked['name']}"
        if not (exists := (repo, "main") in hub.branches):
            hub.private[repo] = asked["visibility"] == "private"
            hub.commit(repo, {".gitattributes": "*.npz filter=lfs"})
        self._send(409 if exists else 200, {}, json.dumps({"url": f"{hub.url}/{repo}"}).encode())

    @staticmethod
    def _mode(files, name):
        is_large, oid = name.endswith(".npz"), None
        if data := files.get(name):
            oid = hashlib.sha256(data).hexdigest() if is_large else entry_of(name, data)["oid"]
        mode = "lfs" if is_large else "regular"
        return {"path": name, "uploadMode": mode, "shouldIgnore": False, "oid": oid}

    def _commit(self, repo, lines):
        hub = self.server
        if faults := hub.faults["commit"]:
            return self._send(faults.popleft())
        files = dict(hub.files_of(repo))
        for key, value in ((line["key"], line["value"]) for line in lines):
            if key == "file":
                files[value["path"]] = base64.b64decode(value["content"])
            elif key == "lfsFile":
                files[value["path"]] = hub.large_files[value["oid"]]
            elif key == "deletedFile":
                del files[value["path"]]
        del hub.branches[repo, "main"]
        sha = hub.commit(repo, files)
        return self._json({"commitUrl": f"{hub.url}/{repo}/commit/{sha}", "commitOid": sha})
