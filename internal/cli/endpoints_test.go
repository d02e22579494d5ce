package cli

import (
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	berthv1 "github.com/berth/berth/gen/berth/v1"
)

// narration returns what `berth run` says of these states of an op.
func narration(t *testing.T, states ...*berthv1.Op) []string {
	var stderr strings.Builder
	n := (&app{console: newConsole(io.Discard, &stderr)}).narrateEndpoints(t.Context(), nil, "j")
	defer n.close()
	for _, op := range states {
		n.see(op)
	}
	return strings.Split(strings.TrimSpace(strings.ReplaceAll(stderr.String(), "berth: ", "")), "\n")
}

func TestRunTellsEachURLOnceARunAndEachChangeOfHealth(t *testing.T) {
	const online, offline = berthv1.EndpointStatus_ENDPOINT_STATUS_ONLINE, berthv1.EndpointStatus_ENDPOINT_STATUS_OFFLINE
	const running = berthv1.OpState_OP_STATE_RUNNING
	web := func(state berthv1.OpState, status berthv1.EndpointStatus, detail string) *berthv1.Op {
		return &berthv1.Op{Id: "web", State: state, Endpoints: []*berthv1.Endpoint{{Port: 80, Url: "URL", Status: status, Detail: detail}}}
	}
	got := narration(t,
		web(berthv1.OpState_OP_STATE_PENDING, offline, ""), web(berthv1.OpState_OP_STATE_STARTING, offline, ""), web(running, offline, "got 404"),
		web(running, online, ""), web(running, online, ""), web(running, offline, "got 500"), web(running, offline, "got 503"),
		web(berthv1.OpState_OP_STATE_FAILED, offline, ""), web(running, online, ""),
	)
	want := []string{
		"web port 80 is at URL", "web port 80 is OFFLINE until its health checks pass", "web port 80 is ONLINE", "web port 80 is OFFLINE: got 500",
		"web port 80 is at URL", "web port 80 is ONLINE",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestRunSumsUpALongRangeOfURLs(t *testing.T) {
	op := &berthv1.Op{Id: "web", State: berthv1.OpState_OP_STATE_RUNNING}
	for port := range uint32(1000) {
		op.Endpoints = append(op.Endpoints, &berthv1.Endpoint{Port: 1 + port, Url: "URL", Status: berthv1.EndpointStatus_ENDPOINT_STATUS_UNKNOWN})
	}
	got, last := narration(t, op, op), fmt.Sprintf("web has %d more ports; `berth job get j` lists their URLs", 1000-maxURLsTold)
	if len(got) != maxURLsTold+1 || got[maxURLsTold] != last {
		t.Errorf("run said:\n%s", strings.Join(got, "\n"))
	}
}
