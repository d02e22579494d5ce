package blob

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/s3utils"
)

const (
	awsEndpoint = "https://s3.amazonaws.com"
	// defaultPartSize lets a blob have 312 GiB. It is one size for all parts, as some stores demand.
	defaultPartSize = 32 << 20
	attempts        = 5
	checkPatience   = 30 * time.Second
)

// S3Config says where a bucket is. Credentials and the region come from where AWS's own
// tools find them, so that they are in no setting and on no command line.
type S3Config struct {
	// URL is s3://BUCKET/PREFIX, and Endpoint is empty for AWS.
	URL, Endpoint string
	// Roots, unless nil, replace the system's certificate authorities.
	Roots *x509.CertPool
	// Spool is a directory for the parts of large blobs on their way. They have no names there.
	Spool string
	// PartSize may be zero.
	PartSize int64
}

// OpenS3 returns a store that answers, and that the credentials can list.
func OpenS3(ctx context.Context, c S3Config) (*S3, error) {
	s := &S3{spool: c.Spool, partSize: cmp.Or(c.PartSize, defaultPartSize)}
	var err error
	if s.bucket, s.prefix, err = parseLocation(c.URL); err != nil {
		return nil, err
	}
	// Neither address is quoted when it is faulty: someone may have put a key in it.
	endpoint, err := url.Parse(cmp.Or(c.Endpoint, awsEndpoint))
	if err != nil || endpoint.Scheme != "http" && endpoint.Scheme != "https" || endpoint.Host == "" || endpoint.User != nil || strings.Trim(endpoint.Path, "/")+endpoint.RawQuery != "" {
		return nil, errors.New("the blob store's endpoint must be https://HOST[:PORT] or http://HOST[:PORT], with no credentials, bucket or path")
	}
	transport, err := minio.DefaultTransport(endpoint.Scheme == "https")
	if err != nil {
		return nil, err
	}
	if c.Roots != nil && transport.TLSClientConfig != nil {
		transport.TLSClientConfig.RootCAs = c.Roots
	}
	keys := findCredentials(s3utils.IsAmazonEndpoint(*endpoint))
	s.core, err = minio.NewCore(endpoint.Host, &minio.Options{
		Creds: keys, Secure: endpoint.Scheme == "https", Transport: transport, MaxRetries: attempts,
		Region: cmp.Or(os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION")),
	})
	if err != nil {
		return nil, fmt.Errorf("the blob store's endpoint: %w", err)
	}
	if found, err := keys.GetWithContext(s.core.CredContext()); err != nil || found.SignerType.IsAnonymous() {
		return nil, fmt.Errorf("there are no credentials for %s; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or put them in ~/.aws/credentials", s)
	}
	ctx, cancel := context.WithTimeout(ctx, checkPatience)
	defer cancel()
	if _, err = isEmpty(ctx, s); errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("%s has not answered within %s; check the blob store's endpoint", endpoint, checkPatience)
	}
	return s, err
}

func parseLocation(address string) (bucket, prefix string, err error) {
	rest, isS3 := strings.CutPrefix(address, "s3://")
	bucket, prefix, _ = strings.Cut(rest, "/")
	prefix = strings.TrimRight(prefix, "/")
	if !isS3 || strings.ContainsAny(rest, ":@?#") || s3utils.CheckValidBucketName(bucket) != nil || prefix != "" && checkKey(prefix) != nil {
		return "", "", errors.New("the blob store must be s3://BUCKET or s3://BUCKET/PREFIX; its endpoint is another setting, and its credentials come from the environment")
	}
	if prefix != "" {
		prefix += "/"
	}
	return bucket, prefix, nil
}

// findCredentials asks for the machine's role only on behalf of AWS itself: no other
// store could honour it, and none should be shown it.
func findCredentials(isAWS bool) *credentials.Credentials {
	providers := []credentials.Provider{&credentials.EnvAWS{}, &credentials.FileAWSCredentials{}}
	named := os.Getenv("AWS_WEB_IDENTITY_TOKEN_FILE")+os.Getenv("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI")+os.Getenv("AWS_CONTAINER_CREDENTIALS_FULL_URI") != ""
	if isAWS && (named || !strings.EqualFold(os.Getenv("AWS_EC2_METADATA_DISABLED"), "true")) {
		providers = append(providers, &credentials.IAM{})
	}
	return credentials.NewChainCredentials(providers)
}

// enclosing returns the stores in whose prefixes this one lies.
func (s *S3) enclosing() (outer []Store) {
	for prefix := s.prefix; prefix != ""; {
		prefix = prefix[:strings.LastIndex(prefix[:len(prefix)-1], "/")+1]
		outer = append(outer, &S3{core: s.core, bucket: s.bucket, prefix: prefix})
	}
	return outer
}
