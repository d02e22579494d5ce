package cli

import (
	"context"
	"strings"
	"testing"

	berthv1 "github.com/berth/berth/gen/berth/v1"
)

func TestWholeListHasEveryPage(t *testing.T) {
	list := func(_ context.Context, r *berthv1.ListImagesRequest) (*berthv1.ListImagesResponse, error) {
		next := map[string]string{"": "b", "b": "c"}[r.GetPageToken()]
		return &berthv1.ListImagesResponse{Warnings: []string{r.GetNode() + r.GetPageToken()}, NextPageToken: next}, nil
	}
	whole, err := wholeList(t.Context(), list, &berthv1.ListImagesRequest{Node: "n"})
	if got := strings.Join(whole.GetWarnings(), " "); got != "n nb nc" || err != nil {
		t.Errorf("the list is %q, %v; want three pages of the same request", got, err)
	}
}
