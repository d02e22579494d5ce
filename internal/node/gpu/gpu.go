package gpu

import (
	"context"
	"log/slog"

	"github.com/berth/berth/internal/model"
)

// STUB
type Config struct {
	// Offer selects cards by index, UUID or CDI name; "none" offers none, and empty all.
	Offer []string
	// SpecDirs hold CDI specs. If empty, the standard ones do.
	SpecDirs []string
}

func Discover(ctx context.Context, c Config, log *slog.Logger) (cards []model.GPU, cuda string, err error) {
	return nil, "", nil
}
func Check(ctx context.Context, c Config) []model.Finding { return nil }
