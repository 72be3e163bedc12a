# ConformalMOS on a frozen whisper-tiny, sized for one CPU core. For hf-mos train or hf-mos lodo.
architecture: conformal-mos
encoder: openai/whisper-tiny
encoder_options:
  frame_pooling: [2, 2, 1, 1]
config:
  layer_mix: true
tuning: frozen
head_only: true
learning_rate: 1.0e-3
per_device_train_batch_size: 32
per_device_eval_batch_size: 64
num_train_epochs: 20
patience: 4
train:
  - {path: ../shared/data/rated/codec_mushra/ratings.csv, scale: [0, 100], licence: CC BY 4.0}
  - {path: ../shared/data/rated/css10/ratings.csv, licence: Apache-2.0}
  - {path: ../shared/data/rated/ctu_p835/ratings.csv, licence: CC BY}
  - {path: ../shared/data/rated/eki_3synt/ratings.csv, scale: [1, 7]}
  - {path: ../shared/data/rated/speedyspeech/ratings.csv, scale: [0, 100]}
  - {path: ../shared/data/rated/vmc24_track3/ratings.csv}
validation_share: 0.1
calibration_share: 0.1
test_share: 0.2
drift_clips: 0
