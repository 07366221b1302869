"""The one IR that every format is read into: descs, nodes, anchors and graphs."""
