package native

import (
	"context"

	"github.com/berth/berth/internal/model"
)

// STUB
// namespaceOf returns the namespace that a call is about, and that its caller may use.
func namespaceOf(context.Context) string { return model.DefaultNamespace }
