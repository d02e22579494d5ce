package jobspec

import "strings"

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
	for _, child := range n.children {
		if rest, ok := strings.CutPrefix(path, child.path()); ok && (rest == "" || rest[0] == '.' || rest[0] == '[') {
			return child.nearest(path)
		}
	}
	return n
}
