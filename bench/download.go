package main

import (
	"context"
	"crypto/md5"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"hash/crc64"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"syscall"
	"text/tabwriter"
	"time"
)

const (
	resourceBytes = 2 << 30
	// uploadPart is the size in which the AWS command line uploads.
	uploadPart     = 8 << 20
	downloadRounds = 5
)

// download times curl, and then a whole job that needs the same file as a resource,
// once for each kind of digest. They use one server and one disk, and take turns.
func download(ctx context.Context, l *lab) error {
	w, err := newWeights(l.path("weights"))
	if err != nil {
		return err
	}
	store := httptest.NewServer(w.handler())
	defer store.Close()
	s, err := l.berth(ctx, "--hf-endpoint", store.URL, "--s3-endpoint", store.URL)
	if err != nil {
		return err
	}
	contenders := []*contender{{
		name: "curl, which checks nothing", command: []string{"curl", "--silent", "--show-error", "--fail", "--output", l.path("copy"), store.URL + "/plain"},
		settle: func(context.Context) error { return os.Remove(l.path("copy")) },
	}}
	for i, r := range []struct{ name, resource string }{
		{"Hugging Face, SHA-256", `"type": "HF", "repo": "bench/model"`},
		{"S3, CRC-64/NVME", `"type": "S3", "url": "s3://crc64", "files": ["weights"]`},
		{"S3, MD5 of each part", `"type": "S3", "url": "s3://parts", "files": ["weights"]`},
		{"S3, one MD5", `"type": "S3", "url": "s3://md5", "files": ["weights"]`},
	} {
		file := l.path(strconv.Itoa(i) + ".json")
		if err := os.WriteFile(file, fmt.Appendf(nil, `{"version": "0.1", "ops": [{"type": "container/run", "id": "a", "args": {
			"image": %q, "cmd": "test $(stat -c %%s /data/weights) = %d", "resources": [{%s, "target": "/data"}]}}]}`, image, resourceBytes, r.resource), 0o600); err != nil {
			return err
		}
		contenders = append(contenders, &contender{name: "berth run: " + r.name, command: with(s.command, "run", file), settle: s.dropDownloads})
	}
	for round := range 1 + downloadRounds {
		// The order changes, since a run finds memory as the one before it left it.
		for _, turn := range rand.New(rand.NewPCG(uint64(round), 0)).Perm(len(contenders)) {
			c := contenders[turn]
			syscall.Sync() // so that nobody pays for another's writes
			began := time.Now()
			if _, err := output(ctx, c.command...); err != nil {
				return err
			}
			if round > 0 {
				c.times = append(c.times, time.Since(began))
			}
			if err := c.settle(ctx); err != nil {
				return err
			}
		}
	}
	peak, err := s.peakMegabytes()
	if err != nil {
		return err
	}
	fmt.Printf("\nOne file of 2 GiB from a local server, the whole command, %d rounds in turn; server's peak memory %.0f MB\n", downloadRounds, peak)
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "command\tmedian\tover curl's time")
	for _, c := range contenders {
		fmt.Fprintf(table, "%s\t%.2f s\t%.2f\n", c.name, median(c.times).Seconds(), float64(median(c.times))/float64(median(contenders[0].times)))
	}
	return table.Flush()
}

func (s *server) dropDownloads(ctx context.Context) error {
	if err := s.settle(ctx); err != nil {
		return err
	}
	removed, err := output(ctx, with(s.command, "pool", "prune")...)
	if err == nil && removed == "" {
		err = errors.New("the download is still in the cache")
	}
	return err
}

// weights is a file of noise, with its digests.
type weights struct {
	path                       string
	sha256, crc64, md5, pieces []byte
}

func newWeights(path string) (*weights, error) {
	file, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	const nvme = 0x9a6c9329ac4bc9b5
	sha, crc, whole, pieces := sha256.New(), crc64.New(crc64.MakeTable(nvme)), md5.New(), md5.New()
	noise := rand.NewChaCha8([32]byte{})
	for i := 0; i < resourceBytes/uploadPart && err == nil; i++ {
		piece := md5.New()
		_, err = io.CopyN(io.MultiWriter(file, sha, crc, whole, piece), noise, uploadPart)
		pieces.Write(piece.Sum(nil))
	}
	return &weights{path, sha.Sum(nil), crc.Sum(nil), whole.Sum(nil), pieces.Sum(nil)}, errors.Join(err, file.Close())
}

// handler is as much of Hugging Face and S3 as it takes, and sends straight from the page cache.
func (w *weights) handler() http.Handler {
	mux := http.NewServeMux()
	text := func(pattern, format string, args ...any) {
		mux.HandleFunc(pattern, func(rw http.ResponseWriter, _ *http.Request) { fmt.Fprintf(rw, format, args...) })
	}
	file := func(pattern string, header http.Header) {
		mux.HandleFunc(pattern, func(rw http.ResponseWriter, r *http.Request) {
			for name, values := range header {
				rw.Header()[name] = values
			}
			if part, err := strconv.Atoi(r.FormValue("partNumber")); err == nil {
				r.Header.Set("Range", fmt.Sprintf("bytes=%d-%d", (part-1)*uploadPart, part*uploadPart-1))
				rw.Header().Set("X-Amz-Mp-Parts-Count", strconv.Itoa(resourceBytes/uploadPart))
			}
			http.ServeFile(rw, r, w.path)
		})
	}
	commit, inParts := strings.Repeat("c", 40), []string{fmt.Sprintf(`"%x-%d"`, w.pieces, resourceBytes/uploadPart)}
	text("/api/models/bench/model/revision/main", `{"sha": %q}`, commit)
	text("/api/models/bench/model/tree/"+commit, `[{"type": "file", "path": "weights", "size": %d, "lfs": {"oid": "%x"}}]`, resourceBytes, w.sha256)
	file("/bench/model/resolve/"+commit+"/weights", nil)
	file("/plain", nil)
	file("/crc64/weights", http.Header{"Etag": inParts, "X-Amz-Checksum-Type": {"FULL_OBJECT"}, "X-Amz-Checksum-Crc64nvme": {base64.StdEncoding.EncodeToString(w.crc64)}})
	file("/parts/weights", http.Header{"Etag": inParts})
	file("/md5/weights", http.Header{"Etag": {fmt.Sprintf(`"%x"`, w.md5)}})
	return mux
}
