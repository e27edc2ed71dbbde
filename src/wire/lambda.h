/* What the server, the image and the agent agree on, for a guest on AWS Lambda MicroVMs. */
#pragma once

#define LAMBDA_AGENT_OPTION "--lambda"

/* For both Lambda's hooks and the channel. The usual 8080 is left to the sandbox's own servers. */
#define LAMBDA_AGENT_PORT 49982

/* A WebSocket there carries the channel, for whoever shows the secret of the `run` hook. */
#define LAMBDA_CHANNEL_PATH "/ramet/v1/channel"
#define LAMBDA_SECRET_HEADER "Ramet-Secret"
#define LAMBDA_SECRET_SIZE 65 /* hex digits and a NUL */
