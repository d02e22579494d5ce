package scheduler_test

import (
	"fmt"
	"math/bits"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/scheduler"
)

const gib = 1 << 30

// withCards returns an index of one node whose cards, "a" on, have so many MiB.
func withCards(cuda string, mib ...int64) *scheduler.Index {
	node := model.Node{ID: "n", Machine: model.Machine{CUDA: cuda}}
	for i, size := range mib {
		node.GPUs = append(node.GPUs, model.GPU{ID: string(rune('a' + i)), VRAM: size << 20})
	}
	var index scheduler.Index
	index.SetNode(node)
	return &index
}

func holding(cards ...string) model.Allocation {
	return model.Allocation{Node: "n", Owner: "holder", GPUs: cards}
}

func asking(count int, vram int64, cuda ...string) model.Demand {
	return model.Demand{GPU: &model.GPUDemand{Count: count, VRAM: vram, CUDA: cuda}}
}

func check(t *testing.T, got scheduler.Placement, fit scheduler.Fit, text string) {
	t.Helper()
	if got.Fit != fit || fit == scheduler.Now && strings.Join(got.GPUs, "") != text || fit != scheduler.Now && !strings.Contains(got.Reason, text) {
		t.Errorf("got %+v, want fit %d with %q", got, fit, text)
	}
}

func TestCardsForADemand(t *testing.T) {
	for _, c := range []struct {
		taken  string
		demand model.Demand
		fit    scheduler.Fit
		text   string // the cards, or part of the reason
	}{
		{"", model.Demand{}, scheduler.Now, ""},
		{"", asking(0, 0), scheduler.Now, "c"},
		{"c", asking(0, 0), scheduler.Now, "b"},
		{"", asking(0, 24*gib), scheduler.Now, "b"},
		{"", asking(0, 24*gib+1), scheduler.Now, "a"},
		{"", asking(0, 100*gib), scheduler.Now, "da"},
		{"", asking(2, 48*gib), scheduler.Now, "bd"},
		{"bd", asking(2, 48*gib), scheduler.Now, "ca"},
		{"", asking(4, 0), scheduler.Now, "cbda"},
		{"a", asking(0, 40*gib), scheduler.AwaitsGPUs, "1 GPU with 40 GiB asked, 0 free of the 1 that would do"},
		{"ab", asking(3, 0), scheduler.AwaitsGPUs, "3 GPUs asked, 2 free of the 4"},
		{"", asking(5, 0), scheduler.TooLarge, "5 asked, 4 in all"},
		{"", asking(0, 999999<<20), scheduler.TooLarge, "976.6 GiB asked, at most 136 GiB on 4 GPUs"},
		{"", asking(1, 81*gib), scheduler.TooLarge, "at most 80 GiB on 1 GPU;"},

		{"", asking(0, 0, "12.9"), scheduler.Now, "c"},
		{"", asking(0, 0, "11.8"), scheduler.Now, "c"},
		{"", asking(0, 0, "13.0", "12.9.1"), scheduler.Now, "c"},
		{"", asking(0, 0, "12"), scheduler.Now, "c"},
		{"", asking(0, 0, "13", "12.10"), scheduler.TooLarge, "no node supports CUDA 12.10: the driver goes up to 12.9"},
	} {
		t.Run(fmt.Sprintf("%+v less %q", c.demand.GPU, c.taken), func(t *testing.T) {
			index := withCards("12.9", 81559, 24564, 8192, 24564)
			index.Book(holding(strings.Split(c.taken, "")...))
			check(t, index.Place(c.demand), c.fit, c.text)
		})
	}
}

func TestWhatIsAbsentOrUnknownMeetsNoDemand(t *testing.T) {
	check(t, withCards("").Place(asking(0, 6*gib, "12.8")), scheduler.TooLarge, "no node offers a GPU: 6 GiB of VRAM and CUDA 12.8 asked")
	check(t, withCards("", 0).Place(asking(0, 0)), scheduler.Now, "a")
	check(t, withCards("", 0).Place(asking(0, gib)), scheduler.TooLarge, "the memory of a is unknown")
	check(t, withCards("", 0).Place(asking(0, 0, "12.8")), scheduler.TooLarge, "the driver's version is unknown")
	check(t, withCards("", 23034).Place(asking(0, 23*gib)), scheduler.TooLarge, "at most 22.5 GiB")
}

func TestCardStaysTakenWhenItIsWithheldOrRenamed(t *testing.T) {
	index := withCards("", 1024)
	index.Book(holding("a"))
	index.SetNode(model.Node{ID: "n"})
	index.SetNode(model.Node{ID: "n", Machine: model.Machine{GPUs: []model.GPU{{ID: "z", Aliases: []string{"y", "a"}}}}})
	check(t, index.Place(asking(0, 0)), scheduler.AwaitsGPUs, "0 free")
	if got := index.Holders("n"); len(got) != 1 || got["z"] != "holder" {
		t.Errorf("holders = %v", got)
	}
	index.Refund(holding("a"))
	check(t, index.Place(asking(0, 0)), scheduler.Now, "z")
}

func TestLaterDemandsGetOnlyCardsThatEarlierOnesCannotUse(t *testing.T) {
	index := withCards("", 8192, 24576, 24576)
	index.Book(holding("b"))
	line := index.NewLine()
	check(t, line.Place(asking(0, 48*gib)), scheduler.AwaitsGPUs, "2 GPUs with 48 GiB asked, 1 free")
	check(t, line.Place(asking(0, 16*gib)), scheduler.AwaitsGPUs, "behind earlier jobs")
	check(t, line.Place(asking(0, 0)), scheduler.Now, "a")
	check(t, line.Place(model.Demand{}), scheduler.Now, "")
}

// The oracle tries every set of cards.
func TestPlacementTakesTheFewestFreeCardsThatWillDo(t *testing.T) {
	for seed := range uint64(3000) {
		random := rand.New(rand.NewPCG(seed, 0))
		sizes := make([]int64, 1+random.IntN(6))
		for i := range sizes {
			sizes[i] = random.Int64N(6) << 10
		}
		index, taken := withCards("", sizes...), random.UintN(1<<len(sizes))
		for i := range sizes {
			if taken>>i&1 == 1 {
				index.Book(holding(string(rune('a' + i))))
			}
		}
		count, vram := random.IntN(4), random.Int64N(12)*gib

		var sets []uint
		for set := uint(1); set < 1<<len(sizes); set++ {
			var sum int64
			for i, size := range sizes {
				sum += size << 20 * int64(set>>i&1)
			}
			if sum >= vram && (count == 0 || bits.OnesCount(set) == count) {
				sets = append(sets, set)
			}
		}
		want := scheduler.TooLarge
		if len(sets) > 0 {
			fewest := bits.OnesCount(slices.MinFunc(sets, func(a, b uint) int { return bits.OnesCount(a) - bits.OnesCount(b) }))
			sets = slices.DeleteFunc(sets, func(set uint) bool { return bits.OnesCount(set) > fewest || set&taken != 0 })
			want = map[bool]scheduler.Fit{false: scheduler.AwaitsGPUs, true: scheduler.Now}[len(sets) > 0]
		}

		got := index.Place(asking(count, vram))
		var chosen uint
		for _, id := range got.GPUs {
			chosen |= 1 << (id[0] - 'a')
		}
		if got.Fit != want || (want == scheduler.Now) != slices.Contains(sets, chosen) || (want == scheduler.Now) != (got.Reason == "") {
			t.Fatalf("seed %d: %d cards with %d GiB, of %v less %b: got %+v, want fit %d with one of %b", seed, count, vram/gib, sizes, taken, got, want, sets)
		}
	}
}
