"""Sets Docker's cgroup driver to cgroupfs, and keeps its other settings. Usage: ... DAEMON_JSON

Under the systemd driver, `systemctl daemon-reload` can take the GPUs from running containers.
"""

import json
import sys
from pathlib import Path

OPTION = "native.cgroupdriver"

if __name__ == "__main__":
    path = Path(sys.argv[1])
    settings = json.loads((path.exists() and path.read_text().strip()) or "{}")
    others = [option for option in settings.get("exec-opts", []) if not option.startswith(OPTION)]
    settings["exec-opts"] = [*others, f"{OPTION}=cgroupfs"]
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(settings, indent=4) + "\n")
