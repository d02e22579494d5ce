package stock

import (
	"testing"
	"time"
)

func TestRoomIsMadeFromTheOldestSpareThingsOnTheDownloadsDisk(t *testing.T) {
	for device, want := range map[uint64][]string{0: {"dl-in-use", "dl-new", "dl-required"}, 1: {"dl-in-use", "dl-required", "image"}} {
		inWorld(t, func(w *world) {
			w.downloadDevice = device
			w.start()
			w.require("", "dl-required")
			w.change(func() {
				for i, name := range []string{"dl-required", "dl-in-use", "image", "dl-old", "dl-new"} {
					w.things[name] = &thing{size: 10, usedAt: time.Now().Add(time.Duration(i) * time.Second), inUse: name == "dl-in-use"}
				}
			})
			if freed := w.keeper.MakeRoom(w.t.Context(), 15); freed != 20 {
				w.t.Errorf("freed %d, want 20", freed)
			}
			w.wantCached(want...)
		})
	}
}
