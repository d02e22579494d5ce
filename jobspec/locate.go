package jobspec

import (
	"strconv"
	"strings"
)

// Locate sets the line and column of problems that a later check has found in a
// file that [Parse] accepts. A path that the file does not have, as when a
// string stands for a list, gets the place of the nearest value above it.
func (ps Problems) Locate(data []byte) {
	if len(ps) == 0 {
		return
	}
	root := read(data, &report{})
	for i := range ps {
		if root != nil {
			at := root.nearest(ps[i].Path).at
			ps[i].Line, ps[i].Column = int(at.line), int(at.column)
		}
	}
}

func (n *node) nearest(path string) *node {
	children := n.children
	if n.kind == kindList { // it may have thousands, so only the one that is named is tried
		index, _, _ := strings.Cut(strings.TrimPrefix(path, n.path()+"["), "]")
		i, err := strconv.Atoi(index)
		if err != nil || i < 0 || i >= len(children) {
			return n
		}
		children = children[i : i+1]
	}
	for _, child := range children {
		if rest, ok := strings.CutPrefix(path, child.path()); ok && (rest == "" || rest[0] == '.' || rest[0] == '[') {
			return child.nearest(path)
		}
	}
	return n
}
