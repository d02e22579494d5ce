package gpu

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"tags.cncf.io/container-device-interface/pkg/parser"
)

// An offer is the operator's choice of cards.
type offer struct {
	all bool
	// names are CDI names.
	names []string
}

func parseOffer(entries []string) (offer, error) {
	o := offer{all: len(entries) == 0}
	for _, entry := range entries {
		switch entry = strings.TrimSpace(entry); {
		case entry == "none" && len(entries) == 1:
		case entry == "all" || entry == nvidia+"all":
			o.all = true
		case isIndex(entry) || strings.HasPrefix(entry, uuidPrefix):
			o.names = append(o.names, nvidia+entry)
		case parser.IsQualifiedName(entry):
			o.names = append(o.names, entry)
		default:
			return o, fmt.Errorf("gpus must be all, none, or cards by index (1), UUID (GPU-…) or CDI name (%s1), not %q; `nvidia-smi -L` lists them", nvidia, entry)
		}
	}
	return o, nil
}

func isIndex(text string) bool {
	_, err := strconv.ParseUint(text, 10, 16)
	return err == nil
}

// selects reports whether the offer has the card with these names.
func (o offer) selects(names []string) bool {
	return o.all || slices.ContainsFunc(names, func(name string) bool { return slices.Contains(o.names, name) })
}
