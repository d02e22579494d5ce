package cli

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/berth/berth/client"
	berthv1 "github.com/berth/berth/gen/berth/v1"
)

const importPiece = 256 << 10

func (a *app) imageImportCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "import FILE REF",
		Short: "Store an image from an archive, and print its digest",
		Long: `Store an image under the name REF, and print its digest. Jobs use that name as it
is, and never look it up in a registry. The server keeps the image, and nodes fetch it
from there. It is for your namespace; a platform admin's is for all, without --namespace.

FILE is a tar of a root file system, a "docker save" archive, or an OCI layout
(a directory or a tar). A tar may be compressed, and - reads one from stdin.`,
		Args: argCount(2, 2),
		RunE: a.calling(func(ctx context.Context, c *client.Client, args []string) error {
			archive, err := a.openArchive(args[0])
			if err != nil {
				return err
			}
			defer archive.Close()
			image, err := importImage(ctx, c, args[1], archive)
			if err != nil {
				return err
			}
			_, err = fmt.Fprintln(a.Stdout, image.GetDigest())
			return err
		}),
	}
}

func (a *app) openArchive(path string) (io.ReadCloser, error) {
	if path == "-" {
		return io.NopCloser(a.Stdin), nil
	}
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return os.Open(path)
	}
	if _, err := os.Stat(filepath.Join(path, "index.json")); err != nil {
		return nil, fmt.Errorf("%s is a directory but not an OCI layout; for a root file system, run: tar -C %[1]s -c . | berth image import - NAME", path)
	}
	r, w := io.Pipe()
	go func() {
		archive := tar.NewWriter(w)
		w.CloseWithError(errors.Join(archive.AddFS(os.DirFS(path)), archive.Close()))
	}()
	return r, nil
}

func importImage(ctx context.Context, c *client.Client, name string, archive io.Reader) (*berthv1.Image, error) {
	// Cancelling keeps the server from taking a failed read for the archive's end.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := c.Images.ImportImage(ctx)
	if err != nil {
		return nil, err
	}
	request := &berthv1.ImportImageRequest{Name: name}
	// A send fails when the server has given up, and its answer then says why.
	for piece := make([]byte, importPiece); stream.Send(request) == nil; {
		n, err := archive.Read(piece)
		if errors.Is(err, io.EOF) && n == 0 {
			break
		}
		if err != nil && !errors.Is(err, io.EOF) {
			return nil, fmt.Errorf("read the archive: %w", err)
		}
		request = &berthv1.ImportImageRequest{Data: piece[:n]}
	}
	response, err := stream.CloseAndReceive()
	return response.GetImage(), err
}
