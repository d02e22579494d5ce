package native

import "testing"

func TestIdleMeansAWholeSpellWithoutCallsOrWork(t *testing.T) {
	var a activity
	for i, look := range []struct {
		begun, ended int64
		work, idle   bool
	}{
		{begun: 1, ended: 1}, {idle: true},
		{begun: 1}, {}, {ended: 1}, {idle: true},
		{work: true}, {}, {idle: true},
	} {
		a.begun.Add(look.begun)
		a.ended.Add(look.ended)
		if got := a.idleSinceLastLook(look.work); got != look.idle {
			t.Errorf("look %d: idle = %t", i, got)
		}
	}
}
