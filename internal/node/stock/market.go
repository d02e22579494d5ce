package stock

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/berth/berth/internal/flow"
	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/outbound"
	"github.com/berth/berth/jobspec"
)

const (
	marketRefresh = 10 * time.Minute
	marketTimeout = 30 * time.Second
)

// A market has the list that was last read from it, which stands while it fails.
type market struct {
	task
	list   model.Requirements
	readAt time.Time
}

// refreshMarket reads the market's list if that is due, and returns when it next is.
func (k *Keeper) refreshMarket(ctx context.Context) time.Duration {
	k.mu.Lock()
	defer k.mu.Unlock()
	m, address := k.market, k.pool.Market
	if m == nil {
		return never
	}
	if wait := time.Until(m.due); wait > 0 {
		return wait
	}

	ctx = m.begin(ctx)
	k.mu.Unlock()
	list, err := k.readMarket(ctx, address)
	k.mu.Lock()
	if ctx.Err() != nil {
		return 0
	}
	if err == nil {
		m.list, m.readAt = list, time.Now()
		err = k.applyLocked()
	} else {
		err = fmt.Errorf("cannot read the market's list at %s: %w", outbound.Redact(string(address)), err)
	}
	if m.end(err, marketRefresh) {
		k.config.Log.Warn("going on with what was required before", "error", err)
	}
	return 0
}

func readMarket(ctx context.Context, policy *outbound.Policy, address model.Secret) (model.Requirements, error) {
	ctx, cancel := context.WithTimeout(ctx, marketTimeout)
	defer cancel()
	body, err := get(ctx, policy, string(address))
	if e, ok := errors.AsType[*url.Error](err); ok {
		err = e.Err // without the URL's query
	}
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("it did not answer within %v", marketTimeout)
	}
	if err != nil {
		return model.Requirements{}, err
	}
	return flow.Requirements(body, jobspec.RequirementsOptions{IgnoreUnknown: true})
}

// get stops just past the size limit, which the parser then reports.
func get(ctx context.Context, policy *outbound.Policy, address string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", "application/json")
	request.Header.Set("User-Agent", "berth")
	response, err := policy.OperatorClient(address).Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if status := response.StatusCode; status != http.StatusOK {
		return nil, fmt.Errorf("it answered %d %s; check the URL", status, http.StatusText(status))
	}
	return io.ReadAll(io.LimitReader(response.Body, jobspec.MaxSize+1))
}
