package logframe_test

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/berth/berth/internal/logframe"
	"github.com/berth/berth/internal/model"
)

// The source grows in pieces that ignore the frames, and the log has cuts.
func TestDecoderGivesEachByteFromAnyOffsetOnce(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		var (
			encoded []byte
			chunks  []model.LogChunk
			end     int64
		)
		for range 1 + random.IntN(20) {
			c := model.LogChunk{
				Offset: end, Time: time.Unix(0, random.Int64()), Stream: model.Stream(random.IntN(4)),
				Data: make([]byte, 1+random.IntN(1<<random.IntN(15))),
			}
			_, _ = rand.NewChaCha8([32]byte{byte(len(chunks))}).Read(c.Data)
			if random.IntN(4) == 0 {
				c.Offset += random.Int64N(1000)
			}
			encoded, chunks, end = logframe.Append(encoded, c), append(chunks, c), c.End()
		}
		offset := random.Int64N(end + 1)
		var source bytes.Buffer
		decoder := logframe.NewDecoder(&source, offset)
		for _, want := range chunks {
			if want.End() <= offset {
				continue
			}
			if want.Cut = max(want.Offset-offset, 0); want.Offset < offset {
				want.Data, want.Offset = want.Data[offset-want.Offset:], offset
			}
			got, err := decoder.Next()
			for errors.Is(err, io.EOF) && len(encoded) > 0 {
				n := min(len(encoded), 1+random.IntN(1<<random.IntN(14)))
				source.Write(encoded[:n])
				encoded = encoded[n:]
				got, err = decoder.Next()
			}
			if err != nil || got.Offset != want.Offset || got.Cut != want.Cut || got.Stream != want.Stream ||
				!got.Time.Equal(want.Time) || !bytes.Equal(got.Data, want.Data) {
				t.Fatalf("seed %d: got %d bytes at %d after a cut of %d (%v), want %d at %d after %d",
					seed, len(got.Data), got.Offset, got.Cut, err, len(want.Data), want.Offset, want.Cut)
			}
			offset = want.End()
		}
		if _, err := decoder.Next(); !errors.Is(err, io.EOF) || decoder.Offset() != end {
			t.Fatalf("seed %d: ended at %d with %v, want %d and EOF", seed, decoder.Offset(), err, end)
		}
	}
}

func TestTornFrameBecomesACutInTheNextSource(t *testing.T) {
	torn := logframe.Append(nil, model.LogChunk{Data: []byte("lost")})
	for length := range len(torn) {
		decoder := logframe.NewDecoder(bytes.NewReader(torn[:length]), 0)
		if _, err := decoder.Next(); !errors.Is(err, io.EOF) {
			t.Fatalf("%d bytes of a frame gave %v, want EOF", length, err)
		}
		decoder.Continue(bytes.NewReader(logframe.Append(nil, model.LogChunk{Offset: 4, Data: []byte("kept")})))
		if c, err := decoder.Next(); err != nil || c.Cut != 4 || string(c.Data) != "kept" {
			t.Errorf("after %d bytes of a frame: %+v, %v", length, c, err)
		}
	}
}

func TestImpossibleLengthIsDamage(t *testing.T) {
	_, err := logframe.NewDecoder(strings.NewReader(strings.Repeat("\xff", logframe.HeaderSize)), 0).Next()
	if err == nil || !strings.Contains(err.Error(), "damaged") {
		t.Errorf("Next = %v, want damage", err)
	}
}
