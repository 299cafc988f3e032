# A CPU head and up to eight GPU workers on AWS. Replace each CHANGE-ME, then, from a machine that reaches the VPC:
#
#   ray up ray_cluster.yaml
#   ray exec ray_cluster.yaml --tmux 'dcbm sweep birds --address auto --workspace s3://BUCKET/FOLDER --promote'
#
# docs/clusters.md explains the rest, and says what has been checked.
cluster_name: dcbm
auth_mode: token
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-east-1
  use_internal_ips: true
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: CHANGE-ME/dcbm:0.3.0  # built from cluster/Dockerfile
  container_name: dcbm
  run_options: [--ulimit nofile=65536:65536]

head_node_type: head
available_node_types:
  head:
    # Runs the driver, and no trials.
    resources: {CPU: 0, GPU: 0}
    node_config: &node
      InstanceType: m6i.2xlarge
      # Ubuntu with Docker, NVIDIA's container toolkit and a driver of version 580 or later, such as a current
      # "Deep Learning Base OSS Nvidia Driver GPU AMI". Ray's default has a driver for CUDA 11.
      ImageId: ami-CHANGE-ME
      # A private subnet with a NAT gateway, for the image and the model hub, and a gateway endpoint for S3.
      # A group that admits only itself and SSH from your own network.
      # Without a group of yours, Ray makes one with SSH open to the world.
      SubnetIds: [subnet-CHANGE-ME]
      SecurityGroupIds: [sg-CHANGE-ME]
      # May read and write the workspace's bucket. The head's must also start instances and pass the role on.
      IamInstanceProfile: {Name: CHANGE-ME}
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 256, Encrypted: true}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      <<: *node
      InstanceType: g6.2xlarge
      InstanceMarketOptions: {MarketType: spot}  # trials on a node that is taken away go on elsewhere

# The image has everything. Left out, these would default to installing a nightly Ray.
setup_commands: []
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
