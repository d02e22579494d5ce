package cli

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"
)

// catchStops has the signals that ask a command to stop sent to a channel, if catch is set.
func catchStops(catch bool) (signals chan os.Signal, release func()) {
	signals = make(chan os.Signal, 2)
	if catch {
		signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
		if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
			signal.Notify(signals, syscall.SIGHUP)
		}
		signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // a closed pipe is then an error to act on
	}
	return signals, func() { signal.Stop(signals) }
}

// stopOnSignal stops a job or a sweep at the first signal, kills it at the second,
// and at the third leaves without waiting.
func (a *app) stopOnSignal(ctx context.Context, kind, id string, signals <-chan os.Signal, leave context.CancelCauseFunc, stop func(kill bool) error) {
	for count := 1; ; count++ {
		select {
		case <-ctx.Done():
			return
		case <-signals:
		}
		switch count {
		case 1:
			a.console.say("stopping %s %s; press Ctrl-C again to kill it", kind, id)
		case 2:
			a.console.say("killing %s %s", kind, id)
		default:
			leave(fmt.Errorf("left %s %s before it had ended; see `berth %[1]s get %[2]s`", kind, id))
			return
		}
		go func() {
			if err := stop(count > 1); err != nil && ctx.Err() == nil {
				a.console.say("cannot stop the %s: %s", kind, explain(err))
			}
		}()
	}
}
