"""A plain check of a plan, which shares no code with the planner.

It runs the compiled graph without computing anything. Each write leaves its tensor's name on a
range of the arena, and each read must still find that name there. Loops make two trips, and every
branch is taken in turn.
"""


class PlanError(AssertionError):
    pass


def audit(root, plan):
    _check_offsets(root, plan)
    _Run(root, plan).graph(root)


def _key(value):
    return value.node.graph.name, f"{value.node.name}:{value.index}"


def _require(condition, message):
    if not condition:
        raise PlanError(message)


def _check_offsets(root, plan):
    """The plan places each output once, and says what the graph says."""
    arena = plan["arena"]
    places = [((item["graph"], item["name"]), item["offset"]) for item in arena["tensors"]]
    for section, field in (("aliases", "address"), ("weights", "offset")):
        places += [((i["graph"], f"{i['node']}:{i['output']}"), i[field]) for i in plan[section]]
    statics = [
        node
        for node in root.all_nodes()
        if node.type in ("Variable", "Constant", "FileConstant", "ConstPlaceHolder")
        and "ref_var_src_var_name" not in node.attrs
    ]
    for node, record in zip(statics, plan["variables"], strict=True):
        places.append((_key(node.outputs[0]), record["address"]))
    offsets = dict(places)
    _require(len(offsets) == len(places), "an output is placed twice")
    _require(arena["lower_bound"] <= arena["size"], "the bound is above the size")
    for item in arena["tensors"]:
        _require(0 <= item["offset"] <= arena["size"] - item["size"], f"{item} is outside")
    for node in root.all_nodes():
        for value, offset in zip(node.outputs, node.desc.output_offsets, strict=True):
            key = _key(value)
            _require(key in offsets or key[1] in arena["unplanned"], f"{key} has no place")
            _require(offsets.get(key, -1) == offset, f"{key} is elsewhere in the graph")
        linked = [anchor for anchor in node.inputs if anchor.peer]
        for anchor, offset in zip(linked, node.desc.input_offsets, strict=True):
            value = anchor.peer
            if node.type.endswith("Broadcast") and value.node.type == "Variable":
                value = node.outputs[anchor.index]
            _require(offsets.get(_key(value), -1) == offset, f"{anchor} reads the wrong place")


class _Run:
    def __init__(self, root, plan):
        self._tensors = {(item["graph"], item["name"]): item for item in plan["arena"]["tensors"]}
        self._held = {}
        self._values = {_key(v): v for node in root.all_nodes() for v in node.outputs}

    def graph(self, graph):
        order = _in_running_order(graph)
        for node in order:
            if node.type in ("Data", "RefData"):
                self._write(*node.outputs)
        done = set()
        for step, node in enumerate(order):
            self._node(node, done)
            done.add(node)
            merges = [other for other in node.out_data_nodes() if other in done]
            if "NextIteration" in node.type and merges:
                for again in order[min(map(order.index, merges)) : step + 1]:
                    self._node(again, done)
        results = [v for node in order if node.type == "NetOutput" for v in node.in_data_peers()]
        self._read(*results, *graph.outputs)

    def _node(self, node, done):
        if node.type in ("Data", "RefData"):
            return
        operands = [value for value in node.in_data_peers() if value.node in done]
        self._read(*operands)
        self._write(*node.outputs)
        for offset, size in zip(
            node.desc.workspace_offsets, node.desc.workspace_sizes, strict=True
        ):
            self._overwrite(offset, size)
        # An op writes while it reads, so none of these may have landed on another.
        self._read(*operands, *node.outputs)
        for body in node.subgraphs * (2 if "While" in node.type else 1):
            self._read(*operands)
            self.graph(body)
            self._read(*node.outputs)

    def _owner(self, value):
        key = _key(value)
        while (item := self._tensors.get(key)) and item["alias_of"]:
            graph = self._values[key].node.graph
            if self._values[key].node.type == "Data":
                graph = graph.parent_graph
            key = graph.name, item["alias_of"]
            _require(self._tensors[key]["offset"] == item["offset"], f"{item} is not at its source")
        return key if item else None

    def _write(self, *values):
        for value in values:
            if owner := self._owner(value):
                item = self._tensors[_key(value)]
                is_alias = owner != _key(value)
                _require(not is_alias or owner in self._held, f"{item} reuses what is gone")
                end = max(item["offset"] + item["size"], self._held.get(owner, (0, 0))[1])
                self._overwrite(item["offset"], item["size"])
                self._held[owner] = item["offset"], end

    def _overwrite(self, offset, size):
        self._held = {
            key: (start, end)
            for key, (start, end) in self._held.items()
            if end <= offset or offset + size <= start
        }

    def _read(self, *values):
        for value in values:
            owner = self._owner(value)
            _require(owner is None or owner in self._held, f"{value} has been overwritten")


def _in_running_order(graph):
    order = {}

    def visit(node):
        if node not in order:
            data = [other for other in node.in_data_nodes() if "NextIteration" not in other.type]
            for other in data + node.in_control_nodes():
                visit(other)
            order[node] = None

    for node in graph:
        visit(node)
    return list(order)
