package e2e

import (
	"fmt"
	"slices"
	"testing"

	it "github.com/berth/berth/internal/image/imagetest"
	"github.com/berth/berth/internal/node/download/downloadtest"
)

// serverScript stands in for a server. It listens on $PORTS and on its --port, and
// first reads /etc/hostname from each host that its arguments name.
const serverScript = `#!/bin/sh
echo "started with: $*"
while [ $# -gt 0 ]; do
	case $1 in
	--port) PORTS=$2 ;;
	--call | --http-proxy-address | --server-url)
		until name=$(wget -q -O - "http://${2#http://}/etc/hostname"); do sleep 0.05; done
		echo "$2 is $name" ;;
	esac
	shift
done
for port in $PORTS; do nc -ll -p $port -e /usr/bin/answer & done
echo listening
wait
`

// answerScript serves the container's files, says "ok" to any other path, and keeps
// the last POST in /tmp/post.
const answerScript = `#!/bin/sh
read -r method path _ || exit
while read -r name value && [ -n "$value" ]; do
	[ "$name" = Content-Length: ] && length=${value%?}
done
[ "$method" = POST ] && echo "$path $(head -c "$length")" > /tmp/post
printf 'HTTP/1.0 200 OK\r\n\r\n'
if [ -f "$path" ]; then cat "$path"; else printf ok; fi
`

// standInLayer has those scripts, and shells in which sleep takes no time.
func standInLayer() it.Layer {
	program := func(path, text string) it.Entry { return it.File(path, text).WithMode(0o755) }
	const hasty = "#!/bin/sh\n[ \"$1\" = -c ] && exec /bin/sh -c \"sleep() { :; }; $2\"\nexec /bin/sh \"$@\"\n"
	return it.Layer{
		program("usr/bin/serve", serverScript), program("usr/bin/answer", answerScript),
		program("usr/local/bin/sh", hasty), program("usr/local/bin/bash", hasty),
		program("usr/bin/lmdeploy", "#!/bin/sh\nPORTS=2333 exec serve \"$@\"\n"),
		program("usr/bin/npm", "#!/bin/sh\nPORTS=3000 exec serve \"$@\"\n"),
		program("system.sh", "#!/bin/sh\necho system $DEBUG\n"), program("network.sh", "#!/bin/sh\necho network $DEBUG\n"),
		program("cuda_check", "#!/bin/sh\nls /dev/nvidiactl\n"),
		it.Dir("output"),
	}
}

// standInImages are by the names that job files use.
func standInImages() map[string]it.Config {
	server := func(ports string) it.Config {
		return it.Config{Entrypoint: []string{"serve"}, Env: []string{"PORTS=" + ports}}
	}
	return map[string]it.Config{
		"ubuntu": {},
		"registry.hub.docker.com/nosana/stats:v1.2.1": {},

		"nginx":                                   server("80"),
		"docker.io/vllm/vllm-openai:v0.10.2":      server("8000"),
		"ollama/ollama:0.31.2":                    server("11434"),
		"docker.io/nosana/comfyui:2.0.5":          server("8188"),
		"docker.io/nosana/comfyui:2.0.8":          server("8188"),
		"matthammond962/grpc-server":              server("50051"),
		"matthammond962/grpc-gateway-proxy:0.0.1": server("8080"),
		"gpustack/gpustack":                       server(""),
		"haproxytech/haproxy-ubuntu:3.3":          server("80"),
		"docker.io/nosana/nosana-chat-bot:0.1.1":  {Entrypoint: []string{"/bin/sh"}},
		"matthammond962/gpustack-lobby": {Entrypoint: []string{"/bin/sh", "-c", `
			echo "gpustack_server joined-$1"; echo gpustack_server_token t0ken; echo worker_id gpustack_worker_1
			echo gpustack_worker_1 one.test; echo gpustack_worker_2 two.test
			echo gpustack_outbound_aliases gpustack_server,gpustack_worker_2`}},
	}
}

// A standInWorld is an installation with a gateway, GPUs, the stand-in images and
// stores to fill.
type standInWorld struct {
	*web
	s3     *downloadtest.S3
	hub    *downloadtest.HuggingFace
	ollama *downloadtest.Ollama
}

func newStandInWorld(t *testing.T) standInWorld {
	w := standInWorld{&web{address: gatewayAddress()}, downloadtest.NewS3(t), downloadtest.NewHuggingFace(t), downloadtest.NewOllama(t)}
	settings := fmt.Sprintf("listen: %s\ns3-endpoint: %s\nhf-endpoint: %s\nollama-endpoint: %s\n%s",
		w.address, w.s3.URL, w.hub.URL, w.ollama.URL, allowLoopback)
	w.berth, _ = newGPUBerth(t, setup{settings: settings}, slices.Repeat([]int{49140}, 16)...)
	w.trust(w.must("server", "ca"))
	for name, config := range standInImages() {
		img := imageWith(t, standInLayer())
		img.Config = config
		w.importImage(name, img)
	}
	return w
}
