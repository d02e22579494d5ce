package ledger

import (
	"fmt"

	"github.com/berth/berth/internal/model"
)

// Namespace returns a namespace that exists, or a model.ErrNotFound that names it. A
// decision that puts something into a namespace asks this first.
func (s *State) Namespace(name string) (model.Namespace, error) {
	n, stored := s.Namespaces[name]
	switch {
	case !stored && name == model.DefaultNamespace:
		return model.Namespace{Name: name}, nil
	case !stored:
		return n, model.Refuse(model.ErrNotFound, fmt.Errorf("there is no namespace %q; `berth namespace ls` lists them, and `berth namespace create` makes one", name))
	case !n.DeletedAt.IsZero():
		return model.Namespace{}, model.Refuse(model.ErrNotFound, fmt.Errorf("namespace %s has been deleted; `berth namespace ls` lists the others", name))
	}
	return n, nil
}
