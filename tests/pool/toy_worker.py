"""The `graphpool` command with toy stages, a fixed code version and a short lease."""

import os
import sys
from dataclasses import replace
from types import ModuleType

from graphpool.graphcore import code_version
from graphpool.scheduler.pool import policy
from tests.pool import toy

if __name__ == "__main__":
    code_version.code_version = lambda: os.environ.get("TOY_CODE", toy.CODE)
    lease = float(os.environ.get("TOY_LEASE", policy.POLICY.lease))
    policy.POLICY = replace(policy.POLICY, heartbeat=0.2, lease=lease, message_grace=1)
    sys.modules["graphpool.scheduler.stages"] = toy
    sys.modules["onnx"] = ModuleType("onnx")

    from graphpool.cli import main

    main()
